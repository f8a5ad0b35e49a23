"""Plays a child's part for a worker that runs elsewhere: `poll` is its pick and start, and `finish` its exchange.

Nobody can kill such a body. `scheduler/remote_timeouts.py` ends the attempts that are not reported in time.
"""

import hashlib
import json
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import Any, NamedTuple

from django.db import Error, connections

from locking import Pick
from orchestrator import background
from orchestrator.definitions import payloads, registry
from orchestrator.definitions.definition import remotely
from orchestrator.definitions.limits import storable
from orchestrator.definitions.signature import RESULT
from orchestrator.engine import endings, leases, news, unreadable
from orchestrator.engine.endings import Ending
from orchestrator.engine.exchange import Job, Request, exchange
from orchestrator.engine.leases import Lease
from orchestrator.errors import InvalidState, Unreadable
from orchestrator.line import gate
from orchestrator.models import Attempt, Context, Era, Heartbeat, Outcome, Worker
from orchestrator.runner import logbook, receivers
from orchestrator.runner.stored_current import StoredContext
from orchestrator.scheduler import remote_timeouts
from orchestrator.store import database, sealing, sql
from orchestrator.store.redis_link import link
from orchestrator.worker.celery.app import make_app
from orchestrator.worker.celery.events import Events
from orchestrator.worker.feed import Feed, wake

logger = logging.getLogger(__name__)

LATELY = 60.0
"""For so long after a poll, a worker counts as up."""
RENEW_EVERY = 2.0
LONGEST_WAIT = 0.5
"""For a bell. It must be below the timeout of a Redis command."""
MOST_REMEMBERED = 10_000
MOST_BYTES = 16_000_000
"""Of arguments in one poll, but for those of its last task."""
OUTPUT = "outputData"
"""The key in a task's context for what its worker has reported with IN_PROGRESS."""
TAKE_BACK_EVERY, TAKE_BACK_FOR = 1.0, 600.0

_renewed_at: dict[int, float] = {}


class Poller(NamedTuple):
    """A remote worker, for one name."""

    worker: str
    name: str
    queues: Sequence[str]
    stored_as: Sequence[str]
    """The names and aliases whose tasks it gets."""


class Report(NamedTuple):
    """What PostgreSQL has on the attempt that a remote worker speaks of."""

    task: str
    fence: int
    name: str
    ticket: int | None
    worker: str | None
    """None if the attempt has ended."""
    must_stop: bool
    age: float
    has_heartbeat: bool
    log: str | None


def poll(
    poller: Poller, count: int, patience: float, is_there: Callable[[], bool], is_allowed: Callable[[], bool]
) -> list[Job]:
    """Starts up to `count` attempts. `is_there` says if the worker still waits. `is_allowed` follows a wait."""
    give_up = time.monotonic() + patience
    queues = [gate.queue_for(queue, remotely(name)) for queue in poller.queues for name in poller.stored_as]
    lease, picks = _sign_in(poller, count), gate.pick(queues, count)
    while is_there():
        if picks and (jobs := _unsealed(_start(picks, Request.under(lease)))):
            if not is_there():
                _take_back(lambda: _unbegun(jobs))
                return []
            for job in jobs:
                _events().started(job)
                receivers.started(job)
            return jobs
        if time.monotonic() >= give_up - 0.001:
            return []
        with news.while_waiting.get()():
            picks = _wait_for_picks(queues, count, give_up, is_there)
        if picks and not is_allowed():
            break
        lease = _sign_in(poller, count)
    for pick in picks:
        gate.put_back(pick.number, holding=False)
    return []


@contextmanager
def handing_over(jobs: Sequence[Job]) -> Iterator[None]:
    """If the block raises, the worker will never hear of these attempts, so they must not count."""
    try:
        yield
    except database.OUTAGES:
        _take_back(lambda: _unbegun(jobs))
        raise


def with_kept_outputs(jobs: Sequence[Job]) -> list[tuple[Job, Any]]:
    """Each with the output of its task's last IN_PROGRESS. A job whose output cannot be read is taken back."""
    contexts = Context.objects.filter(id__in=[job.task for job in jobs if job.number > 1]).values_list("id", "data")
    stored, readable = {str(id): data for id, data in contexts}, []
    for job in jobs:
        try:
            readable.append((job, json.loads(sealing.unseal(stored.get(job.task, "{}"))).get(OUTPUT, {})))
        except Unreadable as error:
            _take_back(partial(_unbegun, [job], unreadable.note(job.task, error)))
    return readable


def look_up(task: str, fence: int) -> Report | None:
    """None unless the task is remote."""
    with database.explained():
        row = sql.call("remote_attempt", task, fence)
    return row and Report(task, fence, *row)._replace(log=sealing.unseal_to_show(row[-1]))


def beat(attempt: Report, lines: Sequence[str]) -> None:
    if attempt.worker is not None:
        with database.explained():
            sql.call("remote_heartbeat", attempt.task, attempt.fence, sealing.seal(_log(attempt, lines)))


def finish(attempt: Report, ending: Ending, lines: Sequence[str]) -> None:
    """Nothing changes if the attempt has ended already."""
    if attempt.worker is None:
        return
    ending.log = _log(attempt, lines)
    ending.of(attempt.task, attempt.fence, attempt.ticket)
    if ending.result:
        ending.result = sealing.seal_payload(ending.result, attempt.fence)
    with database.explained():
        answer = Feed(lambda: None, is_remote=True).finish(ending)
    wake(answer.told, is_busy=False)
    verdict = answer.ended[0]
    if verdict.is_new:
        _events().ended(verdict, attempt.age)
        receivers.ended(ending, verdict)
    if attempt.has_heartbeat:
        Heartbeat.objects.filter(attempt=attempt.fence).delete()


def completed(name: str, output: Any) -> Ending:
    """Conductor's output is always an object, so its clients send any other value as {"result": value}."""
    definition = registry.known(name)
    errors: list[Exception] = []
    codec = definition and definition.signature.codecs()[RESULT]
    is_wrapped = isinstance(output, dict) and output.keys() <= {"result"} and codec and codec.adapter
    readings = [output]
    if is_wrapped and codec:
        readings.insert(0, output.get("result"))
        if isinstance(readings[0], dict) or not output:
            with suppress(TypeError, ValueError):
                if output.keys() <= dict(codec.encode(output).form).keys():  # the annotation has a place for it
                    readings.reverse()
    for value in readings:
        try:
            text = definition.signature.encode_result(value) if definition else payloads.dump("The result", value)
            return Ending(Outcome.COMPLETED, text)
        except (TypeError, ValueError) as error:
            errors.append(error)
    return endings.raised(errors[0].with_traceback(None), permanent=True)


def in_progress(attempt: Report, output: Any, delay: float) -> Ending:
    """Keeps `output` for the next poll, unless the attempt has ended."""

    def keep(values: dict[str, Any]) -> None:
        values.pop(OUTPUT, None)
        values.update({OUTPUT: output} if output else {})

    try:
        if attempt.worker is not None and (output or Context.objects.filter(id=attempt.task).exists()):
            with suppress(InvalidState):
                StoredContext(attempt.task, attempt.fence).apply(keep)
    except (TypeError, ValueError) as error:
        return endings.raised(error.with_traceback(None), permanent=True)
    return Ending(Outcome.POLL, delay=delay)


def failed(reason: str, *, is_permanent: bool) -> Ending:
    error = storable(f"RemoteError: {reason or 'its worker gave no reason'}", endings.LONGEST_ERROR)
    return Ending(Outcome.ERROR, error=error, error_type="RemoteError", is_permanent=is_permanent)


def _sign_in(poller: Poller, slots: int) -> int:
    """Returns its lease. Every web server works out the same id, and none counts its renewals."""
    id = int.from_bytes(hashlib.blake2b(json.dumps(poller[:3]).encode(), digest_size=6).digest()) + 1
    if time.monotonic() < _renewed_at.get(id, -RENEW_EVERY) + RENEW_EVERY:
        return id
    columns = {"name": poller.worker, "remote_for": poller.name, "queues": poller.queues, "names": [], "slots": slots}
    with database.explained():
        # It can neither kill a forgotten body nor answer a roll call, so it follows the workers that can.
        cleared = Worker.objects.filter(era__in=Era.objects.values("number"), server__in=Era.objects.values("server"))
        lease = Lease(columns, LATELY, id, cleared_for=cleared.values_list("era", "server").first())  # type: ignore[arg-type]
        if leases.renew(lease, {})[1:3] == lease.cleared_for:
            if len(_renewed_at) > MOST_REMEMBERED:
                _renewed_at.clear()
            _renewed_at[id] = time.monotonic()
    return id


def _wait_for_picks(queues: Sequence[str], count: int, give_up: float, is_there: Callable[[], bool]) -> list[Pick]:
    while (left := min(give_up - time.monotonic(), LONGEST_WAIT)) > 0.001 and is_there():
        if link().tolerate(partial(link().gate.wait, queues, left)) is None:
            time.sleep(min(left, 0.05))
        elif picks := gate.pick(queues, count):
            return picks
    return []


def _start(picks: Sequence[Pick], request: Request) -> list[Job]:
    try:
        with database.explained():
            return Feed(lambda: request, is_remote=True).exchange([], picks, MOST_BYTES).jobs
    except database.OUTAGES:  # the starts may have committed all the same
        started = Attempt.objects.filter(
            worker=request.lease, request=request.id, ended_at=None, task__ticket__in=[pick.number for pick in picks]
        )
        rows = started.values_list("task", "id", "task__ticket")
        _take_back(lambda: [endings.unbegun().of(*row) for row in rows.all()])
        raise


def _unsealed(jobs: Sequence[Job]) -> list[Job]:
    """A job whose arguments cannot be read is taken back."""
    readable = []
    for job in jobs:
        try:
            readable.append(job._replace(arguments=sealing.unseal(job.arguments)))
        except Unreadable as error:
            _take_back(partial(_unbegun, [job], unreadable.note(job.task, error)))
    return readable


def _unbegun(jobs: Sequence[Job], delay: float = 0) -> list[Ending]:
    return [endings.unbegun(delay).of(job.task, job.fence, job.ticket) for job in jobs]


def _take_back(find: Callable[[], list[Ending]]) -> None:
    """Undoes starts that no worker has heard of, as soon as PostgreSQL answers. Left alone, they would time out."""

    def keep_trying() -> None:
        give_up = time.monotonic() + TAKE_BACK_FOR
        while time.monotonic() < give_up:
            try:
                if not any(verdict.is_locked for verdict in exchange(find()).ended):
                    return
            except Error:
                remote_timeouts.note_refused_report()
            finally:
                connections.close_all()
            time.sleep(TAKE_BACK_EVERY)
        logger.warning("Attempts that no remote worker has heard of could not be taken back, and will time out.")

    background.start("take-back", keep_trying)


def _log(attempt: Report, lines: Sequence[str]) -> str | None:
    if not lines:
        return attempt.log
    book = logbook.LogBuffer()
    new = (storable(line.rstrip("\n"), logbook.LONGEST_RECORD) for line in lines)
    book.add("\n".join([*filter(None, [attempt.log]), *new]))
    return book.text.decode()


@cache
def _events() -> Events:
    return Events(make_app(), "remote")
