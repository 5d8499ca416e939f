"""The values that pass between layers: specs, steps, batches, nests and action masks."""
