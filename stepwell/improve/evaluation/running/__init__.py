"""Running cases, with no real effect."""
