"""Keeps a GPU busy: staged copies, and updates as CUDA graphs."""
