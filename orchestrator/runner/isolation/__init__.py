"""Keeps attempts apart, with one module for each kind of state. `baseline` has what they all start from."""
