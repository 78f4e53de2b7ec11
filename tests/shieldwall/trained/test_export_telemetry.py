import os

import pytest

from fl_core.base.errors import InputError
from shieldwall.trained.exporting import export_onnx


def test_telemetry_is_off_before_a_model_is_even_read(tmp_path, monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    with pytest.raises(InputError):
        export_onnx(tmp_path / "missing.safetensors", tmp_path / "model.onnx")
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
