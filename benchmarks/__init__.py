"""Measurements and the chaos run. Each starts servers of its own: `python -m benchmarks NAME`."""
