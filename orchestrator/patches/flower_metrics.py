"""Puts Flower's /metrics behind its login. Flower leaves that page open, and has no option for it."""

from flower.views.monitor import Metrics
from tornado.web import authenticated


def install() -> None:
    Metrics.get = authenticated(Metrics.get)
