from typing import Any

from django.http import HttpRequest
from django.utils.html import format_html

from orchestrator.definitions.limits import storable

LONGEST_SHOWN = 20_000


class ReadOnly:
    """Rows change only through operations, which keep the gate and the line in step with them."""

    def has_add_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False


def preformatted(text: str | None) -> str:
    if text is None:
        return "-"
    return format_html(
        '<pre style="white-space: pre-wrap; margin: 0; padding: 0">{}</pre>', storable(text, LONGEST_SHOWN)
    )
