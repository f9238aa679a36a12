"""The SDK's `runs`."""
