"""Turns a trace into a program for the native executor: lowering, tiling, scheduling, layout."""
