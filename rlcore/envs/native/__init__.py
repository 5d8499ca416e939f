"""Envs that the pool steps through its binary interface, with no Python in between."""
