"""Running a policy in a pool: collection, evaluation, and the env checker."""
