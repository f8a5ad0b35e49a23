"""The latest lines that a body has logged."""

import logging
import re
import threading
import time
from collections import deque
from contextlib import suppress
from typing import Any

from orchestrator.definitions.limits import storable
from orchestrator.runner.current import running

MOST_LINES, MOST_BYTES = 500, 32_000
LONGEST_RECORD = 6000
ROOM = MOST_BYTES + 100
"""With the line that tells of those which were dropped."""

_formatter = logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s", "%H:%M:%S UTC")
_formatter.converter = time.gmtime


class LogBuffer:
    text = b""

    def __init__(self) -> None:
        self._lines: deque[bytes] = deque()
        self._size = self._dropped = 0
        self.lock = threading.RLock()

    def add(self, text: str) -> None:
        lines = text.encode().split(b"\n")
        if not self._lines and (count := re.fullmatch(rb"\(([\d,]+) earlier lines were dropped\)", lines[0])):
            self._dropped, lines = int(count[1].replace(b",", b"")), lines[1:]  # a text that is being continued
        self._lines.extend(lines)
        self._size += sum(map(len, lines)) + len(lines)
        while len(self._lines) > MOST_LINES or self._size > MOST_BYTES:
            self._size -= len(self._lines.popleft()) + 1
            self._dropped += 1
        head = f"({self._dropped:,} earlier lines were dropped)\n" if self._dropped else ""
        self.text = head.encode() + b"\n".join(self._lines)


class _Handler(logging.Handler):
    """Puts each record in the logbook of its attempt, and shows that in the slot, where it outlives a kill."""

    _last: object = None

    def handle(self, record: logging.LogRecord) -> bool:
        attempt = running.get()
        if attempt and not (attempt.is_over or record is self._last or record.name.startswith("orchestrator.")):
            self._last = record  # which comes twice if a logger has begun to propagate
            with suppress(Exception):  # the other handlers have reported a record that cannot be formatted
                text = storable(_formatter.format(record), LONGEST_RECORD)
                attempt.logbook = logbook = attempt.logbook or LogBuffer()
                with logbook.lock:
                    logbook.add(text)
                    attempt.slot.log, attempt.slot.has_log = logbook.text, True
        return True


def install() -> None:
    """For each of a body's records, our handler goes last, and so sees what the others' filters have redacted."""
    handler, make = _Handler(), logging.getLogRecordFactory()

    def make_and_keep(name: str, *args: Any, **kwargs: Any) -> logging.LogRecord:
        logger = logging.root.manager.loggerDict.get(name, logging.root)
        if running.get() and isinstance(logger, logging.Logger):
            while logger.propagate and logger.parent:
                logger = logger.parent
            if logger.handlers[-1:] != [handler]:
                others = [each for each in logger.handlers if each is not handler]
                logger.handlers = [*others, handler]
        return make(name, *args, **kwargs)

    logging.setLogRecordFactory(make_and_keep)
