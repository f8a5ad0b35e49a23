"""Raises an exception in another thread, which only the C API can do."""

import ctypes


def raise_in(thread: int, exception: type[BaseException] | None) -> None:
    """It strikes when that thread next runs Python code. None takes back one that has not struck."""
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), exception and ctypes.py_object(exception))
