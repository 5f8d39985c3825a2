"""Results in every format. Users' text stays text in all of them."""
