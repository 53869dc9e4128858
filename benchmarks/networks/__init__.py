"""The networks of `Auto`, scored bare and between the nodes: `python -m benchmarks.networks --help`."""
