"""The pytest fixture. It needs pytest-django."""

from collections.abc import Iterator
from typing import Any

import pytest

from orchestrator.testing import inline


@pytest.fixture
def orchestrator_inline(db: None) -> Iterator[Any]:
    with inline() as engine:
        yield engine
