"""How per-row loops become machine code."""
