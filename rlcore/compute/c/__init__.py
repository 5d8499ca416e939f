"""The C back end, which writes a traced call and its weights as one C99 header."""

from rlcore.compute.c.header import Parameter, header, identifier

__all__ = ["Parameter", "header", "identifier"]
