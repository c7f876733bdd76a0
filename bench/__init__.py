"""Trivet's benchmark: `python -m bench --help`."""
