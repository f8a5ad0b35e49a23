"""The docs' examples run. A block fenced as `py` is a fragment, and is left out."""

import ast
import re
import sys

import pytest

from tests.support.cluster import ROOT
from tests.support.commands import run

PAGES = [page for page in sorted(ROOT.glob("docs/*.md")) if "```python" in page.read_text()]
SETUP = "import django; django.setup(); import tasks; exec(open('script.py').read(), vars(tasks))"


def split(page):
    """Its definitions, which workers load, and its other statements, which a caller runs."""
    tree = ast.parse("\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)))
    defining = ast.Import | ast.ImportFrom | ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
    return [
        "\n".join(ast.unparse(each) for each in tree.body if isinstance(each, defining) == side)
        for side in (True, False)
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(cluster, tmp_path, page):
    definitions, statements = split(page)
    assert "assert " in statements
    (tmp_path / "tasks.py").write_text(definitions)
    (tmp_path / "script.py").write_text(statements)
    cluster.working_folder = tmp_path
    cluster.scheduler()
    cluster.worker(slots=3, wait=False)
    run(sys.executable, "-c", SETUP, cwd=tmp_path, env=cluster.environment(), check=True)


def test_every_link_leads_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page, target)
