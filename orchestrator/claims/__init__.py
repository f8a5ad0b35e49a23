"""PostgreSQL's side of the gate: the line, holdings, and the repair of Redis from them.

Each SQL function turns off sequential scans. Its plans are cached, these tables are often empty
when that happens, and they can hold a hundred thousand rows a moment later.
"""
