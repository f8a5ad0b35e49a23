"""Puts `task_id` and `process_id` on log records."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

# For the whole program, not for one thread: a pool child does one thing at a time, and a body may start threads.
_at_work: dict[str, str | None] = {"task_id": None, "process_id": None}


class WorkIds(logging.Filter):
    """Workers add this to every handler. Name it in LOGGING if other programs use a format with these fields."""

    def filter(self, record: logging.LogRecord) -> bool:
        for name, id in _at_work.items():
            record.__dict__.setdefault(name, id)
        return True


def add_ids_to_all_handlers() -> None:
    loggers = [logging.root, *logging.root.manager.loggerDict.values()]
    for handler in {handler for each in loggers for handler in getattr(each, "handlers", ())}:
        handler.addFilter(WorkIds())


@contextmanager
def working_on(task_id: object, process_id: object) -> Iterator[None]:
    before = dict(_at_work)
    _at_work.update(task_id=str(task_id) if task_id else None, process_id=str(process_id) if process_id else None)
    try:
        yield
    finally:
        _at_work.update(before)
