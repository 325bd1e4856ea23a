"""Matching: `match` varies parameters until the optics meet their `targets`, by the `search` in NumPy."""
