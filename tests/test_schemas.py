"""A `migrate` for a schema or an alias that is not ours leaves the SQL functions as they are."""

import sys
from textwrap import dedent

import pytest
from django.db import connection

from tests.support.cluster import ROOT
from tests.support.commands import run, users_environment

FILES = {
    "host.py": """
        import os, dj_database_url
        SECRET_KEY, DEFAULT_AUTO_FIELD = "secret", "django.db.models.AutoField"
        DATABASES = {"default": dj_database_url.parse(os.environ["HOST_DATABASE"]) | {"NAME": "schemas"}}
        ORCHESTRATOR = {"REDIS_URL": os.environ["HOST_REDIS"]}
    """,
    "tenants.py": """
        from host import *
        DATABASES["default"]["ENGINE"] = "django_tenants.postgresql_backend"
        DATABASE_ROUTERS, TENANT_MODEL = ["django_tenants.routers.TenantSyncRouter"], "shops.Shop"
        INSTALLED_APPS = SHARED_APPS = ["django_tenants", "shops", "django.contrib.contenttypes", "orchestrator"]
        TENANT_APPS = ["django.contrib.contenttypes"]
    """,
    "aliases.py": """
        from host import *
        INSTALLED_APPS, DATABASE_ROUTERS = ["orchestrator"], ["aliases.Router"]
        for alias, path in {"apart": "other", "in front": "other,public"}.items():
            DATABASES[alias] = DATABASES["default"] | {"OPTIONS": {"options": f"-c search_path={path}"}}
        class Router:
            def allow_migrate(self, alias, app_label, **hints):
                return alias == "default"
    """,
    "shops/models.py": """
        from django_tenants.models import TenantMixin
        class Shop(TenantMixin):
            pass
    """,
    "shops/__init__.py": "",
}
PROLOGUE = """
import django
django.setup()
from django.core.management import call_command
from django.db import connection
from orchestrator import task
from orchestrator.store.functions import name_of

def functions():
    with connection.cursor() as cursor:
        cursor.execute("SELECT oid, pronamespace::regnamespace::text FROM pg_proc WHERE proname LIKE 'orchestrator%'")
        return dict(cursor.fetchall())

@task(name="greet")
def greet(): ...
"""


@pytest.fixture
def in_project(empty, stack, tmp_path):
    def run_script(settings, script):
        environment = users_environment(
            DJANGO_SETTINGS_MODULE=settings,
            HOST_DATABASE=stack.postgresql.url,
            HOST_REDIS=stack.redis.url,
            PYTHONPATH=str(ROOT),
        )
        run(sys.executable, "-c", PROLOGUE + dedent(script), cwd=tmp_path, env=environment, check=True)

    (tmp_path / "shops").mkdir()
    for name, text in FILES.items():
        (tmp_path / name).write_text(dedent(text))
    connection.cursor().execute("CREATE DATABASE schemas")
    yield run_script
    connection.cursor().execute("DROP DATABASE schemas WITH (FORCE)")


@pytest.mark.starts_roles
def test_with_django_tenants(in_project):
    script = """
        from django_tenants.utils import schema_context
        from shops.models import Shop

        call_command("makemigrations", "shops")
        call_command("migrate_schemas", shared=True)
        installed = functions()
        Shop.objects.create(schema_name="north")
        assert functions() == installed
        call_command("migrate_schemas")
        assert functions() == installed
        call_command("migrate_schemas", "orchestrator", "zero", schema_name="north")
        assert functions() == installed
        with schema_context("north"):
            assert greet.enqueue().state == "waiting"
        call_command("migrate_schemas", "orchestrator", "zero", shared=True)
        assert functions() == {}
    """
    in_project("tenants", script)


def test_with_aliases_whose_search_paths_differ(in_project):
    script = """
        connection.cursor().execute("CREATE SCHEMA other")
        call_command("migrate")
        connection.cursor().execute(f"DROP FUNCTION {name_of('enqueue')}")
        call_command("migrate", database="in front")
        assert set(functions().values()) == {"public"}

        installed = functions()
        call_command("migrate", database="apart")
        assert functions() == installed
        call_command("migrate", "orchestrator", "zero", database="apart")
        assert functions() == installed
    """
    in_project("aliases", script)
