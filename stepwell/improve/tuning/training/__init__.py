"""Training networks and classifiers."""
