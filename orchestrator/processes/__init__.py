"""Durable processes.

In memory, with no database: `process` (the `p` that users get), `replay`, `branches`, `steps`, `joins`, `holds` and
`handlers`. `identity` and `drift` match changed code with a history.
A decision: `decider` takes the lock, `history` loads, `deliveries` feeds the inbox to the replay, and `commit` writes.
Within that, `launch` starts steps, `grants` takes and frees holds, and `conclusion` ends the process.
From outside: `starting`, `inbox` (signals and updates), `stopping` and `halt`, `rewind` (retry and reset), `refresh`.
"""
