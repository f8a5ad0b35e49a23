"""Undoes billiard's stand-in for `multiprocessing.current_process()`, a daemon that may have no children."""

import multiprocessing
import multiprocessing.process

_main_process = multiprocessing.current_process()


def restore() -> None:
    multiprocessing.process._current_process = _main_process  # type: ignore[attr-defined]
