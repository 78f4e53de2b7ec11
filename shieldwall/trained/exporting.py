"""`export`: a stored model as one ONNX file, written only once ONNX Runtime agrees with torch."""

import io
import json
import logging
import os
import warnings
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from fl_core.base.errors import InputError, ShieldwallError, missing_extra, printable
from fl_core.base.files import write_atomically
from fl_core.data.tables.inputs import MISSING_NUMBER
from fl_core.data.tokeniser import CHARACTERS_A_TOKEN, PADDING
from fl_core.learning.models import factory, lora
from fl_core.learning.models.text import text_classifier_in
from fl_core.learning.models.trials import made_up_inputs
from fl_core.learning.tasks.outputs import named
from fl_core.learning.tasks.table import task_for
from fl_core.vectors.model_file import ModelFile, personalised_report, read_model

TOLERANCE = 1e-4

_OPSET = 18
_MAX_BYTES = 2**31 - 2**24


def export_onnx(path: Path, out: Path) -> tuple[list[Path], float]:
    """Returns the JSON files beside it, and the largest difference in a logit."""
    if not all(map(find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        raise missing_extra("export", "onnx")
    # ONNX Runtime would otherwise report to its maker. It reads this once, as it is imported.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    if out.resolve() == path.resolve():
        raise InputError("--out would overwrite the model. Choose another name.")
    stored = read_model(path)
    model = lora.merged(factory.load(path))
    if stored.weights.nbytes > _MAX_BYTES:
        raise InputError("The model is over the 2 GiB that one ONNX file can hold.")
    description, graph = _describe(stored), _graph(model, stored)
    _strip_notes(graph)
    for key, value in description.items():
        graph.metadata_props.add(key=key, value=json.dumps(value))
    content = graph.SerializeToString()
    if not (difference := _largest_difference(content, model, stored)) <= TOLERANCE:
        raise ShieldwallError(f"ONNX Runtime's logits differ from torch's by {difference:.2g}, so nothing was written.")
    out.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(out, content, private=bool(stored.personalised))
    # TensorRT drops a graph's metadata.
    beside = [out.with_name(f"{out.name}.json")]
    write_atomically(beside[0], json.dumps(description, indent=2).encode() + b"\n", private=False)
    if classifier := text_classifier_in(model):
        beside.append(out.with_name(f"{out.name}.tokenizer.json"))
        write_atomically(beside[-1], classifier.read_tokeniser().to_json(), private=False)
    return beside, difference


def _describe(stored: ModelFile) -> dict[str, Any]:
    shape, resize = stored.model.input, stored.framing.resize
    steps: dict[str, Any] = {"version": 1, "input_shape": shape, "range": [0, 1], "normalised_in_the_model": True}
    if stored.framing.takes_images:
        steps |= {
            "layout": "NCHW",
            "colour": "RGB" if shape[0] == 3 else "grey",
            "apply_exif_orientation": True,
            "background": "white",
            "resize": {"size" if isinstance(resize, tuple) else "shorter_side": resize}
            if resize
            else {"cover": shape[1:]},
            "interpolation": "bilinear, antialiased",
            "centre_crop": shape[1:],
        }
    if stored.framing.takes_volumes:
        steps |= {"layout": "NCDHW", "axes_towards": ["head", "back", "left"], "resize": {"size": shape[1:]}}
    if window := stored.framing.window:
        steps["window"] = window
    if vocabulary := stored.framing.vocabulary:
        steps |= {"range": [0, len(vocabulary)], "vocabulary": vocabulary, "unknown_or_padding": len(vocabulary)}
    if stored.framing.takes_texts:
        del steps["range"]
        steps |= {"tokens": shape[0], "characters": CHARACTERS_A_TOKEN * shape[0], "padding": PADDING}
    elif table := stored.framing.table:
        steps["columns"] = [column.model_dump(exclude_none=True) for column in table.columns]
        if table.keeps_missing:
            steps["missing"] = {"flag_after_each_column": True, "number": MISSING_NUMBER, "category": 0}
    task = task_for(stored.task_spec)
    outputs = {"task": task.spec.name, **task.reading}
    description = {"labels": task.output_names, "preprocessing": steps, "outputs": outputs}
    if mark := personalised_report(stored.personalised):
        description["personalised"] = mark
    return description


def _graph(model: nn.Module, stored: ModelFile) -> Any:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return _exported(model, (made_up_inputs(model, 2, stored.model.input),), _input_name(stored))
    except Exception as error:  # a site's own model can fail in any way
        raise ShieldwallError(f"torch cannot export this model: {printable(str(error.__cause__ or error))}") from None


def _strip_notes(part: Any) -> None:
    """At every depth. The exporter's notes hold stack traces, with this machine's paths and its user's name."""
    for field, value in part.ListFields():
        if field.name in ("doc_string", "metadata_props"):
            part.ClearField(field.name)
        elif field.message_type:
            for inner in [value] if hasattr(value, "ListFields") else value:
                _strip_notes(inner)


def _input_name(stored: ModelFile) -> str:
    return "tokens" if stored.framing.takes_texts else "pixels"


def _exported(model: nn.Module, example: tuple[torch.Tensor], given: str) -> Any:
    import onnx

    with torch.no_grad():
        names = [name or "logits" for name in named(model(*example))]
    common: dict[str, Any] = {"input_names": [given], "output_names": names, "opset_version": _OPSET}
    if torch.__version__ >= "2.9":
        batch = ({0: torch.export.Dim("batch", max=65_535)},)
        program: Any = torch.onnx.export(model, example, dynamic_shapes=batch, dynamo=True, verbose=False, **common)
        return program.model_proto
    # The newer exporter of an older torch fails on batch norm, with today's onnxscript.
    file: Any = io.BytesIO()
    torch.onnx.export(model, example, file, dynamic_axes={name: {0: "batch"} for name in (given, *names)}, **common)
    return onnx.load_from_string(file.getvalue())


@torch.no_grad()
def _largest_difference(content: bytes, model: nn.Module, stored: ModelFile) -> float:
    """At batch sizes other than the one that was traced. In a regression, as a share of its range."""
    import onnxruntime

    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    shape, top = stored.model.input, len(stored.framing.vocabulary or [0])
    batches = [made_up_inputs(model, count, shape, seed=count).numpy() * top for count in (1, 5)]
    low, high = task_for(stored.task_spec).output_range or (0, 1)
    gaps: list[float] = []
    for batch in batches:
        pairs = zip(
            session.run(None, {_input_name(stored): batch}), named(model(torch.from_numpy(batch))).values(), strict=True
        )
        gaps += (np.abs(theirs - ours.numpy().astype(np.float64)).max() for theirs, ours in pairs)
    return float(np.max(gaps)) / (high - low)
