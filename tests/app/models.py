from django.db import models


class Entry(models.Model):
    """Something that a body writes."""

    text = models.TextField()
    previous = models.ForeignKey("self", models.DO_NOTHING, null=True)
