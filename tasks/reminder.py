"""A reminder that sleeps for a week. Its text can be changed, and it can be called off."""

import logging
from datetime import timedelta

from orchestrator import Process, Rejected, process, task

logger = logging.getLogger(__name__)


@task(retries=5)
def deliver(to: str, text: str) -> None:
    logger.warning("Reminder for %s: %s", to, text)


@process(labels={"to": "{to}"})
async def remind(p: Process, to: str, text: str) -> bool:
    """Whether it was delivered."""

    @p.on("reword")
    def reword(new_text: str) -> str:
        nonlocal text
        if not new_text.strip():
            raise Rejected("The text is empty.")
        previous, text = text, new_text
        return previous

    first, _ = await p.first(p.sleep("wait", timedelta(days=7)), p.signal("call off"))
    if first == 0:
        await p.run(deliver, to, text)
    return first == 0
