"""What each metric means, which statistics it needs, and how it is finished from them."""
