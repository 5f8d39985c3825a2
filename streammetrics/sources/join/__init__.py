"""The parts of a join, which sources/labels.py puts together."""
