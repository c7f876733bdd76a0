"""Lowers `pallas_call` to operations on plain arrays. hooks.py imports this only when a program has a kernel.

Axes that plainly split the outputs may be batched. The others become loops in the interpreter's order, which
the compiler runs on threads where it finds their iterations independent. So no kernel has a race.
"""
