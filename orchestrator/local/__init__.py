"""A private PostgreSQL and Redis, for `dev`, `run` and tests. They listen on Unix sockets only."""
