"""DeepXDE and scimba beside our tuned recipes: `python -m benchmarks.peers`. It needs the `peers` extra."""
