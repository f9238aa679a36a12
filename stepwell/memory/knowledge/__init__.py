"""Knowledge: documents, cut into passages and found again by a query."""
