"""Ends the attempts of workers whose lease has run out."""

from django.db.models.functions import Now

from orchestrator.execution import endings, recovery
from orchestrator.models import Attempt, Worker

BATCH = 100


def sweep() -> bool:
    live = Worker.objects.filter(expires_at__gt=Now())
    lost = Attempt.objects.filter(ended_at=None).exclude(worker__in=live.values("id")).order_by("worker")
    ended = sum(
        recovery.end_lost_attempt(task_id, fence, lambda _: endings.lost("its worker's lease ran out"))
        for task_id, fence in lost.values_list("task_id", "id")[:BATCH]
    )
    Worker.objects.filter(expires_at__lt=Now()).delete()
    return ended == BATCH
