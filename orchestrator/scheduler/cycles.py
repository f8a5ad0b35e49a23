"""Breaks cycles between holds.

Where a cycle runs through a mere waiter, the step passes that waiter. Only a cycle of holders fails a step.
"""

import logging
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from graphlib import CycleError, TopologicalSorter
from itertools import takewhile

from django.db import Error

from orchestrator.engine import endings, wakeups
from orchestrator.engine.exchange import exchange
from orchestrator.engine.halving import is_outage
from orchestrator.line import repair
from orchestrator.models import Claim, Message, Process, Reason, State, Step, Task, Ticket
from orchestrator.models.step import WAITS_IN_HOLD
from orchestrator.processes.control import grants
from orchestrator.processes.control.stopping import nudge
from orchestrator.scheduler import waits_for
from orchestrator.scheduler.waits_for import Graph
from orchestrator.store import database
from orchestrator.store.redis_link import link

logger = logging.getLogger(__name__)

SHARE_OF_TIME = 0.02


class Cycles:
    def __init__(self) -> None:
        self._rest_until = 0.0

    def sweep(self) -> bool:
        began = time.monotonic()
        if began < self._rest_until:
            return False
        if break_a_cycle():
            return True
        # The lines that it reads can be long, so it rests in proportion.
        self._rest_until = began + (time.monotonic() - began) / SHARE_OF_TIME
        return False


def break_a_cycle() -> bool:
    if not Step.objects.filter(WAITS_IN_HOLD).exists():
        return False
    with database.own_transaction("REPEATABLE READ"):  # a cycle pieced together from two moments may be none
        graph = waits_for.load()
    for waits, cure in ((graph.held_up_by, _fail_youngest), (graph.behind, _pass_waiters)):
        while cycle := _find_cycle(graph.needs, waits):
            try:
                return cure(graph, cycle)
            except Error as error:  # a step that is locked or refused must not hide the other cycles
                if is_outage(error):
                    raise
                logger.warning("A cycle between holds cannot be broken just now: %s", error)
            for ticket in cycle:
                graph.needs.pop(ticket, None)
                waits.pop(ticket, None)
    return False


def _find_cycle(needs: Mapping[int, set[int]], waits: Mapping[int, set[int]]) -> list[int]:
    """Each waits for the next, and the last for the first."""
    try:
        TopologicalSorter({**waits, **needs}).prepare()
    except CycleError as error:
        return list(reversed(error.args[1][1:]))
    return []


def _fail_youngest(graph: Graph, cycle: list[int]) -> bool:
    waiting = [each for each in cycle if each in graph.inner and each not in graph.holds]
    # A hold that is being taken again has had its outcome, so it cannot fail.
    ticket = max(waiting, key=lambda each: (graph.inner[each].state == "open", each))
    start, step = cycle.index(ticket), graph.inner[ticket]
    chain = [graph.holds.get(each) or graph.inner[each] for each in cycle[start:] + cycle[: start + 1]]
    error = (
        "Deadlock: " + ", which waits for ".join(f"{each.name} of process {each.process_id}" for each in chain) + "."
    )
    with database.own_transaction():
        if step.ticket:
            return _fail_hold(step, ticket, error)
        task = (
            Task.objects.select_for_update(no_key=True)
            .filter(id=step.target_id or step.id, ticket=ticket, fence=None)
            .first()
        )
        failure = {"error": error, "error_type": "Deadlock", "error_reason": Reason.ERROR}
        return bool(task and exchange([endings.imposed(task.id, State.FAILED, **failure)]).ended[0].is_new)


def _fail_hold(step: Step, ticket: int, error: str) -> bool:
    hold = Step.objects.filter(id=step.id, ticket=ticket)
    if not (hold.select_for_update(no_key=True) and Ticket.objects.filter(number=ticket, holding=False)):
        return False
    grants.release(hold)
    if step.state != "open":  # it goes to the back, and so do the holds around it
        grants.release(Step.objects.filter(id__in=step.holds))
        nudge(process := Process.objects.select_for_update().get(id=step.process_id), generation=process.generation + 1)
        return True
    outcome = {"outcome": State.FAILED, "error": error, "error_type": "Deadlock", "error_reason": Reason.ERROR}
    Message.objects.create(process_id=step.process_id, kind="outcome", step=step, name="", **outcome)
    database.after_commit(lambda: wakeups.wake_processes({step.process_id: 0}))
    return True


def _pass_waiters(graph: Graph, cycle: list[int]) -> bool:
    for index, ticket in enumerate(cycle):
        waiters = list(takewhile(graph.places.__contains__, cycle[index + 1 :] + cycle[:index]))
        if (hold := cycle[index - 1]) in graph.holds and waiters:
            # All the hold's steps that are in the same plight go at once, and to one place, which keeps their order.
            in_the_way = _reached([hold], _reversed(graph.needs, graph.behind)) & graph.places.keys()
            behind = {waiter: ahead & in_the_way for waiter, ahead in graph.behind.items() if waiter in in_the_way}
            passed = _reached(graph.needs[hold] & in_the_way, behind) - graph.needs[hold]
            passing = {ticket, *(_reached(passed, _reversed(behind)) & graph.needs[hold])}
            place = min(graph.places[each] for each in (*waiters, *passed)) - 1
            return _move_ahead({each: graph.inner[each] for each in passing}, place)
    return False


def _reversed(*graphs: Mapping[int, set[int]]) -> Mapping[int, set[int]]:
    sources = defaultdict(set)
    for edges in graphs:
        for source, targets in edges.items():
            for target in targets:
                sources[target].add(source)
    return sources


def _reached(starts: Iterable[int], edges: Mapping[int, set[int]]) -> set[int]:
    pending, found = list(starts), set(starts)
    while pending:
        fresh = edges.get(pending.pop(), set()) - found
        found |= fresh
        pending += fresh
    return found


def _move_ahead(steps: Mapping[int, Step], place: int) -> bool:
    """The steps are by their tickets."""
    owners = [step.target_id or step.id for step in steps.values()]
    with database.own_transaction():
        holds = Step.objects.filter(id__in=owners, ticket__isnull=False)
        for rows in (Task.objects.filter(id__in=owners), holds):
            list(rows.select_for_update(no_key=True).order_by("id").values_list("id"))
        tickets = list(Ticket.objects.filter(number__in=steps, holding=False).values_list("number", flat=True))
        Ticket.objects.filter(number__in=tickets).update(place=place, synced=False)
        Claim.objects.filter(ticket__in=tickets).update(place=place)
    if tickets:
        process = steps[tickets[0]].process_id
        logger.info("%s steps of process %s pass waiters that wait for their own hold.", len(tickets), process)
        link().tolerate(lambda: repair.reconcile(tickets))
    return bool(tickets)
