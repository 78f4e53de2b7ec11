import json
import os
import subprocess
import sys

import psutil
import pytest

from testbed.federation import all_gone, eventually

pytestmark = pytest.mark.slow


@pytest.fixture
def demo(tmp_path):
    """The running demo, and all of its processes once it has committed a round."""
    arguments = [sys.executable, "-m", "shieldwall", "demo", "--out", tmp_path]
    with subprocess.Popen(
        arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=os.environ | {"TMPDIR": str(tmp_path)}
    ) as process:
        try:
            assert any(line.startswith("round 1: 16 clients") for line in process.stderr)
            yield process, psutil.Process(process.pid).children(recursive=True)
        finally:
            process.kill()


@pytest.mark.long
def test_the_demo_trains_privately_past_its_poisoner_and_leaves_no_process(demo, tmp_path):
    process, children = demo
    out, err = process.communicate()
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (process.returncode, len(children) > 17, "OFF" in out) == (0, True, False)
    assert "Traceback" not in err
    # Its noise is real, so its accuracy varies. This bound is many deviations under the figure in the docs.
    assert summary["clean_accuracy"] > 0.8
    assert (summary["epsilon"] <= 8, "client-15" in summary["quarantined"]) == (True, True)
    assert eventually(lambda: all_gone(children))


def test_a_killed_demo_leaves_no_process(demo):
    process, children = demo
    process.kill()
    assert eventually(lambda: all_gone(children))
