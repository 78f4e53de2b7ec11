"""What import-linter cannot see: imports inside functions, and imports that are never declared."""

import ast
import subprocess
import sys
from importlib import metadata

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.pages import PACKAGES, ROOT

WHOLE_JOB = """
from testbed.toy import RECORD_DP, make_job, run
assert run(make_job(privacy=RECORD_DP, evaluation={"where": "clients"}), 4).evaluations[0].metrics
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "script",
    ["import shieldwall.cli", "import dashboard.serving", "import fl_client.runtime.daemon", WHOLE_JOB],
    ids=["command line", "coordinator", "daemon", "state machines"],
)
def test_torch_is_not_loaded(script):
    checked = f"{script}\nimport sys; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", checked], cwd=ROOT).returncode == 0


def imported_modules():
    for path in (path for package in PACKAGES for path in (ROOT / package).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield node.module.partition(".")[0]


def test_all_that_the_product_imports_is_declared():
    requirements = map(Requirement, metadata.requires("shieldwall"))
    declared = {canonicalize_name(own.name) for own in requirements if "dev" not in str(own.marker)}
    owners = metadata.packages_distributions()
    modules = set(imported_modules()) - sys.stdlib_module_names - set(PACKAGES)
    assert [name for name in sorted(modules) if declared.isdisjoint(map(canonicalize_name, owners[name]))] == []


def test_each_folder_says_what_lives_there():
    folders = {path.parent for package in PACKAGES for path in (ROOT / package).rglob("*.py")}
    doors = [folder / "__init__.py" for folder in folders if "migrations" not in folder.parts]
    assert [door for door in doors if not ast.get_docstring(ast.parse(door.read_text("utf-8")))] == []
