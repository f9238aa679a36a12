"""A graph as a picture: which steps and edges there are, and where each is drawn."""
