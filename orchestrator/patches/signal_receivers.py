"""Lists a Django signal's receivers. `send` would run the async ones on a loop that it then closes."""

from collections.abc import Callable
from typing import Any

from django.dispatch import Signal

Receivers = list[Callable[..., Any]]


def sync_and_async(signal: Signal, sender: object) -> tuple[Receivers, Receivers]:
    return signal._live_receivers(sender)  # type: ignore[no-any-return,attr-defined,unused-ignore,return-value]
