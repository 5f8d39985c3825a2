"""Ways of looking at a state: which groups and times, which metrics, and what they come to."""
