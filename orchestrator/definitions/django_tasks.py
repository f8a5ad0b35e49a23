"""Makes one of Django's tasks into one of ours."""

import inspect
import json
from collections.abc import Awaitable
from importlib import import_module
from typing import Any

from asgiref.sync import sync_to_async
from django.utils.module_loading import import_string

from orchestrator import logs
from orchestrator.definitions import django_api
from orchestrator.definitions.definition import DJANGO_PREFIX, Call, TaskDefinition
from orchestrator.definitions.options import Options
from orchestrator.definitions.signature import Signature

OPTIONS_ATTRIBUTE = "orchestrator_options"


class DjangoDefinition(TaskDefinition):
    """Its stored call has the arguments as they were passed, since Django's results give them back so."""

    def __init__(self, path: str) -> None:
        self.task = task = import_string(path)
        if not isinstance(task, django_api.base.Task):
            raise ImportError(f"{path} is not a Django task.")
        import_module("orchestrator.backend")  # which passes the attempts' signals on to Django's

        def leading(backend: str) -> list[Any]:
            if not task.takes_context:
                return []
            return [django_api.base.TaskContext(task_result=task.using(backend=backend).get_result(logs.task_id()))]

        def run(args: list[Any], kwargs: dict[str, Any], backend: str) -> Any:
            value = task.func(*leading(backend), *args, **kwargs)
            return _plain_when_done(value) if inspect.isawaitable(value) else plain(value)

        async def run_async(args: list[Any], kwargs: dict[str, Any], backend: str) -> Any:
            return plain(await task.func(*await sync_to_async(leading)(backend), *args, **kwargs))

        super().__init__(run_async if inspect.iscoroutinefunction(task.func) else run, DJANGO_PREFIX + path, (), {})
        self._own = Signature(path, task.func, skip=int(task.takes_context))
        self.options = Options().plus(getattr(task.func, OPTIONS_ATTRIBUTE, {}), self.OPTIONS, self._own.parameters)

    def call_of(self, task: Any, args: Any, kwargs: Any) -> Call:
        args, kwargs = plain(args), plain(kwargs)
        given = {"queue": task.queue_name, "priority": int(task.priority), "run_after": task.run_after}
        _, arguments, passed = self.signature.encode_call((args, kwargs, task.backend), {})
        return self.fill(self.options.plus(given, self.OPTIONS), self._own.bind(args, kwargs), arguments, passed)


async def _plain_when_done(body: Awaitable[Any]) -> Any:
    return plain(await body)


def plain(value: Any) -> Any:
    """As Django's own backends have it after a round trip through JSON: tuples as lists, and keys as text."""
    return json.loads(json.dumps(django_api.normalize_json(value)))
