"""The metrics page, for Prometheus."""

from collections import Counter
from collections.abc import Iterator
from itertools import accumulate

from django.contrib.auth.decorators import login_not_required
from django.db.models import Count
from django.http import HttpRequest, HttpResponse
from django.urls import path
from django.utils.crypto import constant_time_compare
from django.views.decorators.cache import never_cache
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from orchestrator.conf import settings
from orchestrator.definitions import registry
from orchestrator.errors import Unavailable
from orchestrator.line import gate
from orchestrator.line.gate import CONTROL
from orchestrator.models import FINAL, Process, State, Ticket, Worker
from orchestrator.store import database
from orchestrator.store import metrics as counters
from orchestrator.store.redis_link import link

EVENTS = {
    "lock_misses": "Decisions that found their process locked",
    "version_conflicts": "Writes that lost a race and were made again",
    "repairs": "Tickets that the scheduler had to enter in the gate",
    "refused_starts": "Picks that PostgreSQL refused",
    "stalls": "Decisions that stalled their process",
    "finalizer_timeouts": "Shutdowns at which the finalizer ran out of time",
}
HISTOGRAMS = {
    "task_waiting": "From joining the line to the first start",
    "task_running": "From the first start to the end",
}


@never_cache
@login_not_required
def metrics(request: HttpRequest) -> HttpResponse:
    token, user = settings().metrics_token, getattr(request, "user", None)
    has_token = token and constant_time_compare(request.headers.get("Authorization", ""), f"Bearer {token}")
    if not (has_token or (user and user.has_perm("orchestrator.view_task"))):
        return HttpResponse(
            "Send METRICS_TOKEN as a bearer token.\n", "text/plain", 401, headers={"WWW-Authenticate": "Bearer"}
        )
    try:
        with database.explained():
            return HttpResponse(generate_latest(_Metrics()), CONTENT_TYPE_LATEST)
    except Unavailable:  # the cause names hosts and users
        return HttpResponse("The database cannot be used just now.\n", "text/plain", 503)


urlpatterns = [path("metrics", metrics)]


class _Metrics(Collector):
    def collect(self) -> Iterator[Metric]:
        yield from _gauges()
        counted = counters.read()
        for name, meaning in EVENTS.items():
            yield CounterMetricFamily(f"orchestrator_{name}", meaning, counted.get((name,), 0))
        finished = CounterMetricFamily("orchestrator_tasks_finished", "Tasks that ended", labels=["queue", "state"])
        for (name, *labels), count in counted.items():
            if name == "tasks_finished":
                finished.add_metric(labels, count)
        yield finished
        for name, meaning in HISTOGRAMS.items():
            histogram = HistogramMetricFamily(f"orchestrator_{name}_seconds", meaning, labels=["queue"])
            for queue in sorted({key[1] for key in counted if key[0] == name}):
                bounds = [*map(str, counters.BUCKETS), "+Inf"]
                totals = accumulate(counted.get((name, queue, str(index)), 0) for index in range(len(bounds)))
                histogram.add_metric(
                    [queue], list(zip(bounds, totals, strict=True)), counted.get((name, queue, "sum"), 0)
                )
            yield histogram


def _gauges() -> Iterator[Metric]:
    backlog = link().tolerate(lambda: link().gate.backlog())
    yield GaugeMetricFamily(
        "orchestrator_redis_up", "Without Redis, runnable and blocked are unknown", backlog is not None
    )
    tickets = Ticket.objects.exclude(queue=CONTROL).values_list("queue").annotate(count=Count("*"))
    at_work = dict(tickets.filter(holding=True, ready_at=None))
    in_line, running = gate.by_own_queue(dict(tickets)), gate.by_own_queue(at_work)
    sharing = gate.by_own_queue({queue: count for queue, count in at_work.items() if gate.parts_of(queue)[1]})
    workers = list(Worker.live().filter(draining=False).defer("names"))
    served = (queue for worker in workers for queue in worker.queues)
    queues = sorted({*registry.queues(), *in_line, *served} - {registry.EVERY_QUEUE})
    slots = Counter({queue: sum(worker.slots for worker in workers if worker.serves(queue)) for queue in queues})

    io_slots = Counter({queue: sum(each.io_slots or 0 for each in workers if each.serves(queue)) for queue in queues})
    lag = GaugeMetricFamily(
        "orchestrator_loop_lag_seconds", "Of a worker's worst event loop, lately", labels=["worker"]
    )
    for name, seconds in {worker.name: worker.loop_lag for worker in workers}.items():
        if seconds is not None:
            lag.add_metric([name], seconds)
    yield lag
    gauges = {
        "io_tasks_running": ("Those of the running bodies that are io_bound", sharing),
        "io_slots": ("Room for those", io_slots),
        "tasks_running": ("Bodies at work", running),
        "slots": ("Slots of the workers that serve the queue", slots),
    }
    if backlog is not None:
        ready = gate.by_own_queue(backlog)
        gauges["tasks_runnable"] = "Tasks that lack only a worker", ready
        gauges["tasks_blocked"] = "Tasks in the line that more workers would not help", in_line - running - ready
    for name, (meaning, by_queue) in gauges.items():
        gauge = GaugeMetricFamily(f"orchestrator_{name}", meaning, labels=["queue"])
        for queue in queues:
            gauge.add_metric([queue], by_queue[queue])
        yield gauge

    if backlog is not None:
        labels = ["name", "queue"]
        remote = GaugeMetricFamily("orchestrator_remote_tasks_runnable", "Tasks that lack only a poll", labels=labels)
        declared = ((each.name, each.with_defaults().queue) for each in registry.everything() if each.options.remote)
        for key, count in (dict.fromkeys(declared, 0) | gate.by_remote_name(backlog)).items():
            remote.add_metric(key, count)
        yield remote
    unfinished = [state for state in State.values if state not in (*FINAL, State.WAITING)]
    states = dict(Process.objects.filter(state__in=unfinished).values_list("state").annotate(count=Count("*")))
    processes = GaugeMetricFamily("orchestrator_processes", "Unfinished processes", labels=["state"])
    for state in unfinished:
        processes.add_metric([state], states.get(state, 0))
    yield processes
