"""When two keys are the same, how they are numbered, and how times become buckets."""
