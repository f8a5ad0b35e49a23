"""The line, on both sides: holdings in PostgreSQL (`sql/`), what the gate is told (`line`), and its `repair`.

The SQL functions that read turn off sequential scans. Their plans are cached, these tables are often empty
when that happens, and they can hold a hundred thousand rows a moment later.
"""
