"""The default solve against closed forms: `python -m benchmarks.accuracy`."""
