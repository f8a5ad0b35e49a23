"""Lists and runs the `atexit` handlers. A fork must leave by `os._exit`, which would skip them."""

import atexit
import weakref
from collections.abc import Callable
from typing import Any

run_all = atexit._run_exitfuncs


def registered() -> list[Callable[..., Any]]:
    """`unregister` compares its argument with each of them."""
    found: list[Any] = []

    class Unequal:
        def __eq__(self, handler: object) -> bool:
            found.append(handler)
            return False

    atexit.unregister(Unequal())  # type: ignore[arg-type]
    return found


def finalizers() -> list[Any]:
    """The live `weakref.finalize` objects, which one of those handlers calls."""
    return list(weakref.finalize._registry)  # type: ignore[attr-defined]
