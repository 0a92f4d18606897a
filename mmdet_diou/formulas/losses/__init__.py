"""The shipped formulas. Each file here is found by itself, and becomes a registered loss."""
