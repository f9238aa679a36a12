"""What every route shares: strict parsing, refusals, long lists and a memory budget."""
