"""The SDK's `threads`."""
