"""Overrides methods of single Django connection objects, so that one open session can serve many bodies.

Django ties a session's set-up to opening it, and its end to closing it. It has no hook between the two.
"""

from collections.abc import Callable
from typing import Any


def set_up_again(wrapper: Any, raw: Any) -> None:
    """Runs Django's and the project's set-up on the open connection `raw`, as on a new one."""
    wrapper.connection = None
    wrapper.close()  # a backend may forget there what it has told the server
    own = vars(wrapper).get("get_new_connection")
    wrapper.get_new_connection = lambda _: raw
    try:
        wrapper.connect()
    finally:
        del wrapper.get_new_connection
        vars(wrapper).update({"get_new_connection": own} if own else {})


def route(wrapper: Any, connect: Callable[[], None], open: Callable[[Any], Any], close: Callable[[], None]) -> None:
    wrapper.connect, wrapper.get_new_connection, wrapper._close = connect, open, close


def really_close(wrapper: Any) -> None:
    type(wrapper)._close(wrapper)


def close_before_next_query(wrapper: Any) -> None:
    """For a connection that another thread may be using. Django makes this check whenever it opens a cursor."""

    def close_between_transactions() -> None:
        if wrapper.autocommit and not wrapper.in_atomic_block:
            del wrapper.close_if_health_check_failed
            wrapper.close()

    wrapper.close_if_health_check_failed = close_between_transactions
