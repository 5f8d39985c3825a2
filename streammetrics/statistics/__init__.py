"""Mergeable statistics, and the compiled kernels that fill them. Start with contract.py."""
