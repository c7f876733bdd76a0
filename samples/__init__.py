"""Example programs. The benchmarks and tests import some of them."""
