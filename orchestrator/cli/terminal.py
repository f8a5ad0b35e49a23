"""Output for people. Users' text stays text: it can neither move the cursor nor carry markup."""

import logging
import sys

from rich.console import Console


class Refusal(Exception):
    """Bad input to a command. Its message is all that the user needs."""


def printable(text: str) -> str:
    return "".join(each if each.isprintable() or each == "\n" else ascii(each)[1:-1] for each in text)


def complain(message: str) -> None:
    print(f"error: {printable(message)}", file=sys.stderr)


def console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


class _PrintableFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


def start_logging(level: str) -> None:
    """Does nothing if the project has given the root logger a handler."""
    handler = logging.StreamHandler()
    handler.setFormatter(_PrintableFormatter("%(asctime)s %(levelname)s [%(process)d] %(name)s: %(message)s"))
    logging.basicConfig(level=level.upper(), handlers=[handler])
