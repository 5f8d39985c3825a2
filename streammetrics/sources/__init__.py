"""Anything a user can point at, turned into float64 columns and keys. Only this package knows about input."""
