"""Runs a context manager around each import, so that what a module sets up can outlast the body that imports it.

Audit hooks tell only of an import's beginning, and a finder would have to stand in for every module's loader.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from importlib.machinery import SourceFileLoader
from types import ModuleType


def install(around: Callable[[], AbstractContextManager[object]]) -> None:
    execute = SourceFileLoader.exec_module

    def exec_module(loader: SourceFileLoader, module: ModuleType) -> None:
        with around():
            execute(loader, module)

    SourceFileLoader.exec_module = exec_module  # type: ignore[method-assign,assignment]
