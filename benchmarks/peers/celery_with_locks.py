"""Celery with django-celery-results, and a Redis lock with retry."""

import os

import celery
import dj_database_url
import django
from redis import Redis

from benchmarks.peers.body import body

SECRET_KEY = os.environ["SECRET_KEY"]
INSTALLED_APPS = ["django_celery_results"]
DATABASES = {"default": dj_database_url.parse(os.environ["DATABASE_URL"], conn_max_age=None)}
os.environ["DJANGO_SETTINGS_MODULE"] = __name__
RETRY_AFTER = 0.05

app = celery.Celery(broker=os.environ["BROKER_URL"], backend="django-db")
app.conf.update(CELERY_DB_REUSE_MAX=1_000_000)
redis = Redis.from_url(os.environ["REDIS_URL"])


@app.task(name="work", bind=True, max_retries=None)
def work(self, tag, resource=None, seconds=0):
    if resource and not redis.set(f"lock:{resource}", 1, nx=True, ex=7200):
        raise self.retry(countdown=RETRY_AFTER)
    try:
        body(tag, seconds)
    finally:
        if resource:
            redis.delete(f"lock:{resource}")


def set_up():
    from django.core.management import call_command

    django.setup()
    call_command("migrate", verbosity=0)
    return [["-m", "celery", "-A", __name__, "worker", "-c", "4", "--without-gossip", "--without-mingle"]]


enqueue = work.delay


def block(resource, tags):
    redis.set(f"lock:{resource}", 1)
    for tag in tags:
        work.delay(tag, resource)


def chain(length):
    celery.chain(work.si(str(n)) for n in range(length)).delay()


def fork(width):
    celery.chord(work.si(str(n)) for n in range(width))(work.si("join"))
