"""What an install without extras, or a mere question, must not need."""

import subprocess
import sys
from importlib import metadata

import pytest

from tests.shieldwall.commands import DIGITS_JOB, command
from tests.surface import commands

SIMULATE = ["simulate", "job.yaml", "--data", "builtin:digits", "--clients", "3", "--out", "out"]
CHECK = ["job", "check", "job.yaml", "--clients", "3"]
HOMOMORPHIC = [*CHECK, "--set", "secure_aggregation.scheme=homomorphic"]
NEEDS = [
    ("autoattack", "pyautoattack", ["evaluate", "MODEL", "--data", "builtin:digits", "--attack", "auto"]),
    ("datasets", "torchvision", ["data", "check", "builtin:mnist"]),
    ("hf", "transformers", [*CHECK, "--set", "model={name: hf/lab/vit, input: [1, 8, 8]}"]),
    ("hf", "peft", [*CHECK, "--set", "model={name: timm/test_resnet, input: [1, 8, 8], init: pretrained, lora: {}}"]),
    ("homomorphic", "tenseal", HOMOMORPHIC),
    ("homomorphic", "zstandard", HOMOMORPHIC),
    ("medical", "nibabel", ["data", "check", "scans"]),
    ("mlflow", "mlflow", ["job", "log", "ID", "--mlflow", "runs"]),
    ("models", "timm", [*CHECK, "--set", "model={name: timm/resnet18, input: [1, 8, 8]}"]),
    ("models", "torchvision", [*CHECK, "--set", "model={name: torchvision/resnet18, input: [1, 8, 8]}"]),
    ("onnx", "onnxruntime", ["export", "MODEL", "--out", "model.onnx"]),
    ("ray", "ray", [*SIMULATE, "--ray", "local"]),
]


@pytest.mark.slow
def test_no_help_imports_torch():
    script = f"""
import contextlib, sys
from shieldwall.cli import main
for name in {["", *commands()]!r}:
    with contextlib.suppress(SystemExit):
        main([*name.split(), "--help"])
sys.exit(" ".join({{"torch", "numpy", "grpc"}} & sys.modules.keys()) or 0)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr, done.stdout.count("Usage:")) == (0, "", len(commands()) + 1)


def test_every_extra_is_tried():
    assert {extra for extra, _, _ in NEEDS} == set(metadata.metadata("shieldwall").get_all("Provides-Extra")) - {"dev"}


@pytest.mark.parametrize(("extra", "module", "arguments"), NEEDS, ids=[f"{need[0]}-{need[1]}" for need in NEEDS])
def test_a_missing_extra_names_the_command_that_installs_it(extra, module, arguments, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (tmp_path / "job.yaml").write_text(DIGITS_JOB)
    (tmp_path / "scans" / "ill").mkdir(parents=True)
    (tmp_path / "scans" / "ill" / "0").write_bytes(bytes(344) + b"n+1\0")
    if "MODEL" in arguments:
        command(capsys, *SIMULATE, "--limit", 30, "--set", "rounds=1", "--set", "evaluation.attack=null")
    monkeypatch.setitem(sys.modules, module, None)
    code, _, error = command(capsys, *["out/model.safetensors" if word == "MODEL" else word for word in arguments])
    assert (code, f'pip install "shieldwall[{extra}]"' in error) == (2, True), error


def test_the_version_is_the_distributions(capsys):
    assert command(capsys, "--version") == (0, f"{metadata.version('shieldwall')}\n", "")
