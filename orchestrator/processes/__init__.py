"""Durable processes.

In memory, with no database: `process` (the `p` that users get), `replay`, `branches`, `steps`, `joins` and `holds`.
Around that: `decider` takes the lock, `history` loads, `deliveries` feeds the inbox to the replay, and `commit` writes.
"""
