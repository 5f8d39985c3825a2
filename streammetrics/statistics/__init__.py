"""Mergeable sums, moments and sketches, and the compiled kernels that fill them."""
