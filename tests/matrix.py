"""`make test-matrix`: the suite on the oldest and the newest of everything. Name rows to run only those."""

import os
import subprocess
import sys

from orchestrator.local.programs import fetch

# The lock file gives Python 3.11 Django 5.2, and newer ones Django 6.
ROWS = {
    "oldest": ("python=3.11", "postgresql=15", "redis-server=7.0"),
    "newest": ("python=3.14", "postgresql=18", "redis-server=8"),
    "valkey": ("python=3.13", "postgresql=18", "valkey-server"),
}

failed = []
for row in sys.argv[1:] or ROWS:
    python, *servers = (fetch(spec, spec.replace("=", "-")) for spec in ROWS[row])
    print(f"--- {row}: {', '.join(ROWS[row])}", flush=True)
    environment = {**os.environ, "PATH": os.pathsep.join([*map(str, servers), os.environ["PATH"]])}
    if subprocess.run(["make", "test", f"PYTHON={python / 'python'}", f"VENV=.venv-{row}"], env=environment).returncode:
        failed.append(row)
sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
