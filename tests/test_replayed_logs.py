"""What process code logs in a replay."""

import logging

import sentry_sdk
from sentry_sdk.integrations.logging import LoggingIntegration

from tests.support.scripted import do, start

logger = logging.getLogger("replayed")


def test_is_replaying_is_false_once_for_each_line(engine):
    lines = []

    async def main(p):
        p.query("ask")(lambda: p.is_replaying)
        try:
            for name in "ab":
                lines.extend([name] * (not p.is_replaying))
                await p.run(do, name)
            await p.signal("go")
        finally:
            lines.extend(["end"] * (not p.is_replaying))

    handle = start(main)
    assert handle.query("ask")
    engine.drain()
    handle.signal("go")
    handle.result()
    assert lines == ["a", "b", "end"]


def test_no_handler_gets_a_line_twice_and_logging_is_not_patched(engine, caplog, monkeypatch):
    async def main(p):
        p.query("ask")(lambda: None)
        logger.warning("once")
        await p.run(do, "a")

    crumbs = []
    monkeypatch.setattr(logging.Logger, "callHandlers", logging.Logger.callHandlers)  # which Sentry replaces
    monkeypatch.setattr(logger, "propagate", False)
    monkeypatch.setattr(logger, "handlers", [caplog.handler])
    client = sentry_sdk.Client(
        default_integrations=False,
        integrations=[LoggingIntegration(breadcrumb_level=logging.NOTSET)],
        before_breadcrumb=lambda crumb, _: crumbs.append(crumb["message"]),
    )
    with sentry_sdk.isolation_scope() as scope:
        scope.set_client(client)
        handle = start(main)
        handle.result()
        handle.query("ask")
    assert caplog.messages == ["once"]
    assert crumbs.count("once") == 1
    assert logging.Logger.handle.__module__ == "logging"
