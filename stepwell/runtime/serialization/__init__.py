"""Python values as stored bytes, and strictly back."""
