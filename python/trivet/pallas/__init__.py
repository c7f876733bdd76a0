"""Lowers `pallas_call` to loops over plain arrays. hooks.py imports this only when a program has a kernel.

The loops visit the grid in the interpreter's order. The compiler then runs on threads those whose iterations
it finds independent, so no annotation of a kernel can cause a race.
"""
