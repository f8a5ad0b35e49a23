"""Runs one body in a clean room: it starts as a fresh request would, and leaves nothing to the next.

`attempt.py` has the stages. One of the `executors` calls and interrupts the body, and `isolation` keeps it apart.
"""
