"""Installs the product somewhere else."""

import shutil
import sys
import sysconfig
from pathlib import Path

from tests.support.cluster import ROOT
from tests.support.commands import run


def copy_of_the_project(folder):
    shutil.copytree(ROOT, folder, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    return folder


def build_wheel(folder):
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder, check=True)
    return next(folder.glob("*.whl"))


def install_alone(requirement, folder):
    """With only the dependencies that it declares. Returns the new environment's `bin`."""
    run(sys.executable, "-m", "venv", "--without-pip", folder, check=True)
    options = "--constraint", ROOT / "requirements.lock", "--no-compile"
    run(
        sys.executable,
        "-m",
        "pip",
        "--python",
        folder / "bin/python",
        "install",
        *options,
        requirement,
        cwd=folder,
        check=True,
    )
    return folder / "bin"


def install(requirement, folder):
    """Quickly, with this environment's dependencies."""
    run(sys.executable, "-m", "venv", "--without-pip", folder, check=True)
    # A plain path, so the .pth file that points at this checkout is not followed.
    (next(Path(folder).glob("lib/*/site-packages")) / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    options = "--no-deps", "--no-build-isolation", "--ignore-installed"
    run(folder / "bin/python", "-m", "pip", "install", *options, requirement, cwd=folder, check=True)
    return folder / "bin"
