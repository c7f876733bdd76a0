"""Real architectures at their real sizes, with seeded random weights, on Trivet and on other runtimes."""
