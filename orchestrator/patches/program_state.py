"""Reads the environment and the signal handlers without Python's wrappers, which double the cost of isolation."""

import _signal  # type: ignore[import-not-found]
import os

environment: dict[bytes, bytes] = os.environ._data  # type: ignore[attr-defined]
get_handler, set_handler = _signal.getsignal, _signal.signal
