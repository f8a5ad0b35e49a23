"""Ties log records to the work that made them."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, Token

MUTED = logging.NOTSET - 1
Ids = tuple[object, object]
_at_work: ContextVar[Ids] = ContextVar("at_work", default=(None, None))
_is_muted = ContextVar("is_muted", default=False)


class WorkIds(logging.Filter):
    """Workers add this to every handler. Name it in LOGGING if other programs use a format with these fields."""

    def filter(self, record: logging.LogRecord) -> bool:
        for name, id in zip(("task_id", "process_id"), _at_work.get(), strict=True):
            record.__dict__.setdefault(name, id and str(id))
        return True


def add_ids_to_all_handlers() -> None:
    loggers = [logging.root, *logging.root.manager.loggerDict.values()]
    for handler in {handler for each in loggers for handler in getattr(each, "handlers", ())}:
        handler.addFilter(WorkIds())


def set_ids(task_id: object, process_id: object) -> Token[Ids]:
    return _at_work.set((task_id, process_id))


def task_id() -> object:
    return _at_work.get()[0]


@contextmanager
def working_on(task_id: object, process_id: object) -> Iterator[None]:
    token = set_ids(task_id, process_id)
    try:
        yield
    finally:
        _at_work.reset(token)


@contextmanager
def muted() -> Iterator[None]:
    """For code that is replayed, and has logged all this before."""
    if not isinstance(factory := logging.getLogRecordFactory(), _MutingFactory):
        logging.setLogRecordFactory(_MutingFactory(factory))
    token = _is_muted.set(True)
    try:
        yield
    finally:
        _is_muted.reset(token)


class _MutingFactory:
    """Gives a muted record a level below that of any handler, Sentry's included.

    A filter would cover one logger or handler, and `logging.disable` every thread.
    """

    def __init__(self, factory: Callable[..., logging.LogRecord]) -> None:
        self._factory = factory

    def __call__(self, *args: object, **kwargs: object) -> logging.LogRecord:
        record = self._factory(*args, **kwargs)
        if _is_muted.get():
            record.levelno = MUTED
        return record
