"""The programs that attempts run in: a pool's `child`, a `shared` process, and a `remote` worker's stand-in."""
