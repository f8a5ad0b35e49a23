"""A task's life: `enqueue`, then `attempt`, which goes through `start`, `body` and `transitions`."""
