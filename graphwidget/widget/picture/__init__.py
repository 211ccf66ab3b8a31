"""A graph cut into bounded pages for drawing."""
