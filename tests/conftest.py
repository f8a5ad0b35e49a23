import json
import os
from contextlib import ExitStack

import pytest
from django.conf import settings as django_settings
from django.core.management import call_command
from django.test import override_settings
from hypothesis import HealthCheck, Phase, settings

from locking import Client
from orchestrator.local.stack import Stack
from orchestrator.testing import inline
from tests.support import journal, scripted
from tests.support.cluster import Cluster, connect_django, wipe
from tests.support.threads import Elsewhere

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
    phases=list(Phase) if os.environ.get("SHRINK") else [Phase.explicit, Phase.generate],  # which takes minutes
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="Skip each test at the point where it would start a role.")


@pytest.fixture(scope="session", autouse=True)
def no_roles_if_quick(request):
    with pytest.MonkeyPatch.context() as patch:
        if request.config.getoption("quick"):
            patch.setattr(Cluster, "start", lambda *_, **__: pytest.skip("It starts a role."))
        yield


def pytest_collection_modifyitems(config, items):
    if config.getoption("quick"):
        items[:] = (each for each in items if not each.get_closest_marker("starts_roles"))


@pytest.fixture(scope="session")
def stack():
    with Stack() as stack:
        stack.start_servers()
        yield stack


@pytest.fixture
def redis(stack):
    """A client of an empty Redis."""
    with Client.from_url(stack.redis.url, decode_responses=True) as client:
        client.flushall()
        yield client
        client.flushall()


@pytest.fixture(scope="session")
def django_db_setup(stack, django_db_blocker):
    with django_db_blocker.unblock():
        connect_django(stack)


@pytest.fixture
def empty(stack, django_db_setup, django_db_blocker):
    """Both servers, with real commits and no worker."""
    with django_db_blocker.unblock():
        wipe(stack)
        yield
        wipe(stack)


@pytest.fixture
def cluster(stack, django_db_setup, django_db_blocker, tmp_path):
    """Nothing runs until the test starts it."""
    with django_db_blocker.unblock(), Cluster(stack, tmp_path, SWEEP_INTERVAL=0.2, STOP_GRACE=0.5) as cluster:
        yield cluster
        print(cluster.logs())


@pytest.fixture(scope="module")
def shared_cluster(stack, django_db_setup, django_db_blocker, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    with django_db_blocker.unblock(), Cluster(stack, folder, SWEEP_INTERVAL=0.2, STOP_GRACE=1) as cluster:
        cluster.scheduler()
        cluster.worker(slots=3, wait=False)
        cluster.worker(slots=3)
        yield cluster


@pytest.fixture
def running(shared_cluster):
    """Two workers and a scheduler, which the module's tests share. Each test has a fresh journal."""
    folder = shared_cluster.folder
    os.environ[journal.VARIABLE] = str(folder)
    for path in (*folder.glob("*.latch"), *folder.glob("journal")):
        path.unlink()
    yield shared_cluster
    print(shared_cluster.logs())


@pytest.fixture
def elsewhere():
    caller = Elsewhere()
    yield caller
    caller.close()


@pytest.fixture
def engine(db):
    for each in (scripted.ran, scripted.broken, scripted.code):
        each.clear()
    with inline() as engine:
        yield engine


@pytest.fixture
def cli(capsys):
    def run(*arguments, status=0):
        capsys.readouterr()
        try:
            call_command("orchestrator", *map(str, arguments))
            ended = 0
        except SystemExit as exit:
            ended = exit.code
        out, err = capsys.readouterr()
        assert ended == status, out + err
        return json.loads(out) if "--json" in arguments else out + err

    return run


@pytest.fixture
def configure():
    """Changes ORCHESTRATOR in this program, until the test ends."""
    with ExitStack() as stack:
        yield lambda **entries: stack.enter_context(
            override_settings(ORCHESTRATOR=django_settings.ORCHESTRATOR | entries)
        )
