"""A skill as data: its folder, its checks, the versioned library and routing."""
