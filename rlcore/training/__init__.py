"""A whole run from a learner's name and an env. Only `train` and its stages load torch."""
