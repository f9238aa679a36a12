"""The items that steps keep in `runtime.store`."""
