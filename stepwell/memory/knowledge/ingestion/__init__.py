"""The client's side of ingestion: from files or dicts to a collection."""
