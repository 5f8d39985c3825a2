"""Evaluating a growing folder, or a stream, exactly once."""
