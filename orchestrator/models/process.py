from django.db import models

from orchestrator.models.work import Work


class Process(Work):
    generation = models.IntegerField(default=0, help_text="Rises when the history is rewritten.")

    class Meta(Work.Meta):
        verbose_name_plural = "processes"
