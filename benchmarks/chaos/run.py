import random
import threading
import time
from contextlib import nullcontext, suppress
from unittest import mock

from django.db import Error, connection, connections

from benchmarks.chaos import checker
from benchmarks.chaos.faults import Faults
from orchestrator import Unreadable, get
from orchestrator.line import gate
from orchestrator.models import Attempt, Process, Task
from orchestrator.store import functions
from tests.app.chaos import chaotic, chaotic_on_loop, chaotic_on_thread, chaotic_process
from tests.app.models import Entry
from tests.support import journal
from tests.support.builds import later_build
from tests.support.server_faults import movable_clock
from tests.support.storages import LARGE, payload_storage

RESOURCES = 60
TASKS_PER_PROCESS = 40
TASKS_PER_DEBOUNCED_CALL = 10
DEBOUNCE_KEYS = 4
HELD_RESOURCES = 5
LIMITS = {"one": 1, "few": 3}
STARTS_A_SECOND = 10
TIME_TO_SETTLE = 120
NO_CHECK = f"""
CREATE OR REPLACE FUNCTION {functions.name_of("take")}(_number bigint, _place bigint, _limits jsonb)
RETURNS bigint[] LANGUAGE sql AS
'SELECT NULL::bigint[]'
"""


def restore_the_check():
    connection.cursor().execute(f"DROP FUNCTION {functions.name_of('take')}")
    functions.install("default")


class Producer(threading.Thread):
    """Enqueues one task after another, so the plan's order is the line's."""

    def __init__(self, rng, count):
        super().__init__()
        self.rng, self.count = rng, count
        self.allowed, self.enqueueing = 0, threading.Lock()
        self.limits, self.rated, self.expiring, self.large = {}, [], set(), []
        self.debounced, self.last_calls = {}, {}
        self.claims, self.ids, self.atomic, self.processes = {}, {}, set(), {}

    def run(self):
        for number in range(self.count):
            while number >= self.allowed:
                time.sleep(0.01)
            with self.enqueueing:
                self.enqueue(f"t{number}")
                if number % TASKS_PER_DEBOUNCED_CALL == 0:
                    self.call_debounced(f"d{number}")
                if number % TASKS_PER_PROCESS == 0:
                    self.start_process(f"p{number}")
            time.sleep(0.003)
        connections.close_all()

    def enqueue(self, tag):
        rng = self.rng
        claims = self.claims[tag] = {
            f"r{n}": rng.random() < 0.5 for n in rng.sample(range(RESOURCES), rng.randint(0, 3))
        }
        mischief = rng.choices(
            ["", "raise", "retry", "poll", "subprocess", "hang", "die"], [910, 25, 15, 25, 20, 2, 3]
        )[0]
        if atomic := rng.random() < 0.3:
            self.atomic.add(tag)
        limits = self.limits[tag] = {name: permits for name, permits in LIMITS.items() if rng.random() < 0.04 * permits}
        rate = {"api": f"{STARTS_A_SECOND}/s"} if rng.random() < 0.04 else {}
        self.expiring.update([tag] * (rng.random() < 0.03))
        body = chaotic if atomic else rng.choices([chaotic, chaotic_on_loop, chaotic_on_thread], [3, 5, 2])[0]
        call = body.using(
            limit=limits,
            rate=rate,
            key=tag,
            exclusive=[name for name in claims if claims[name]],
            shared=list(claims),
            atomic=atomic,
            priority=rng.randint(-2, 2),
            timeout=0.3 if mischief == "hang" else None,
            fair=rng.choice([None, "a", "b", f"tenant {tag}"]),
            weight=rng.choice([1, 3]),
            keep_limits=rng.random() < 0.5,
            backoff=rng.choice([0.01, [0, 0.02]]),
            expires=0.5 if tag in self.expiring else None,
        )
        seconds = rng.choices([0, 0.01, 0.05, 0.5], [50, 40, 9.5, 0.5])[0]
        ballast = tag + LARGE if rng.random() < 0.02 else ""
        self.large += [tag] * bool(ballast)
        caller_dies_after_commit = rng.random() < 0.01
        with mock.patch.object(gate, "enter") if caller_dies_after_commit else nullcontext():
            self.ids[tag] = _insist(lambda: call.enqueue(tag, seconds, mischief, atomic, ballast)).id
        self.rated += [self.ids[tag]] if rate else []

    def call_debounced(self, tag):
        key, body = self.rng.choice(list(enumerate([chaotic, chaotic_on_loop] * (DEBOUNCE_KEYS // 2))))
        call = body.using(debounce=0.05, debounce_key=str(key))
        self.debounced[tag] = {f"debounce key {key}": True}
        self.last_calls[key] = tag, _insist(lambda: call.enqueue(tag, 0.05, "", False))

    def start_process(self, tag):
        width, held = self.rng.randint(0, 4), f"h{self.rng.randrange(HELD_RESOURCES)}"
        handle = _insist(lambda: chaotic_process.using(key=tag).enqueue(tag, width, held))
        _insist(lambda: handle.signal("go", tag, key="once"))
        self.processes[tag] = handle, width, held


def _insist(action):
    """As a caller would who cannot know whether its commit went through. The keys make that safe."""
    while True:
        try:
            return action()
        except Error:
            connection.close()
            time.sleep(0.1)


def run_chaos(cluster, seed, tasks, fault_count, *, without_check=False, upgrade=False):
    with movable_clock(cluster.stack) as move_clock, payload_storage(cluster) as storage:
        return _run(cluster, seed, tasks, fault_count, without_check, move_clock, storage, upgrade)


def _run(cluster, seed, tasks, fault_count, without_check, move_clock, storage, upgrade):
    rng, began = random.Random(seed), time.monotonic()
    if without_check:
        connection.cursor().execute(NO_CHECK)
    producer = Producer(random.Random(seed), tasks)
    faults = Faults(cluster, rng, move_clock, producer.enqueueing, storage)
    plan = (list(Faults.KINDS) * fault_count)[:fault_count]
    rng.shuffle(plan)
    try:
        faults.a_worker()
        producer.start()
        for number, fault in enumerate(plan, 1):
            producer.allowed = tasks * number // fault_count
            time.sleep(rng.uniform(0.2, 0.8))
            if upgrade and number == fault_count // 3:
                faults.upgrade(later_build(cluster.folder))
            fault(faults)
            faults.restart_the_dead()
    finally:
        producer.allowed = tasks
        producer.join()
    _settle(cluster, faults)
    faults.proxy.close()
    restore_the_check()

    rows = Task.objects.values_list("id", "state", "error_reason", "attempts")
    state_of = {str(id): "expired" if rest == ["expired", 0] else state for id, state, *rest in rows}
    states = {tag: state_of.get(id) for tag, id in producer.ids.items()}
    canceled = {tag for tag, id in producer.ids.items() if id in faults.canceled}
    states.update({tag: handle.state for tag, handle in producer.last_calls.values()})
    canceled.update(tag for tag, handle in producer.last_calls.values() if get(handle.id).id in faults.canceled)
    claims, atomic, holds, order = producer.claims | producer.debounced, set(producer.atomic), {}, []
    for tag, (handle, width, held) in producer.processes.items():
        stages = [[f"{tag}.fork{n}" for n in range(width)], [f"{tag}.held0"], [f"{tag}.held1"], [f"{tag}.child"]]
        outcome = "completed" if handle.state == "completed" and handle.result() == tag else f"process {handle.state}"
        steps = [step for stage in stages for step in stage]
        states.update(dict.fromkeys(steps, outcome))
        claims.update({step: {} for step in steps})
        atomic.update(steps)
        holds[tag] = held, steps[-3:-1]
        order.append(stages)
    minutes = (time.monotonic() - began) / 60
    entries = journal.entries()
    spans = checker.spans_of(entries, faults.lapses)
    # What a restore has undone is done again, and so counts for exclusion but not for order.
    stored = set(Attempt.objects.values_list("id", flat=True))
    kept = checker.spans_of([entry for entry in entries if entry["fence"] in stored], faults.lapses)
    rated_starts = Attempt.objects.filter(task__in=producer.rated).values_list("started_at", flat=True)
    return checker.Report(
        f"Seed {seed}: {tasks:,} tasks, {len(holds):,} processes, {len(spans):,} attempts, {fault_count} faults, "
        f"{minutes:.1f} minutes",
        {
            "tasks lost": checker.lost(states, canceled, entries, producer.expiring),
            "overlaps": checker.overlaps(claims, spans) + checker.broken_holds(holds, kept),
            "order inversions": checker.inversions(claims, kept) + checker.stages_out_of_order(order, kept),
            "fences that went back": checker.falling_fences(claims, entries, faults.lapses),
            "limits exceeded": checker.over_limits(producer.limits, spans),
            "rates exceeded": checker.over_rate([at.timestamp() for at in rated_starts], STARTS_A_SECOND),
            "doubled atomic writes": checker.wrong_writes(states, atomic, Entry.objects.values_list("text", flat=True)),
            "large values lost": [
                tag
                for tag in producer.large
                if states[tag] == "completed" and not _has_its_result(producer.ids[tag], tag)
            ],
            "resources left held": cluster.leftovers(),
            "workers that hung": [each.output()[-300:] for each in faults.told_to_stop if each.process.poll() is None],
        },
    )


def _has_its_result(id, tag):
    with suppress(Unreadable):
        return get(id).result() == tag + LARGE
    return False


def _settle(cluster, faults):
    """Wait for as long as work keeps ending."""
    least, since = None, time.monotonic()
    while time.monotonic() < since + TIME_TO_SETTLE:
        faults.restart_the_dead()
        with suppress(Error):
            unfinished = sum(model.objects.filter(finished_at=None).count() for model in (Task, Process))
            if (
                not unfinished
                and not cluster.leftovers()
                and all(each.process.poll() is not None for each in faults.told_to_stop)
            ):
                return
            if least is None or unfinished < least:
                least, since = unfinished, time.monotonic()
        time.sleep(0.5)
