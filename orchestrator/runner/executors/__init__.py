"""Where a body runs: in a child's `main_thread`, or on a shared process's `loop` or on a `thread` there."""
