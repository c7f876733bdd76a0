"""`python -m bench.gpu` measures a GPU, and `python -m bench.gpu.check` needs none."""
