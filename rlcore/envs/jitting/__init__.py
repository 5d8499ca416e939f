"""Envs that are written in Python and compiled by Numba, which only `kernels` and below import."""
