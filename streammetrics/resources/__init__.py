"""The machine: its threads, its memory and its terminal."""
