"""`export --format transformers`: an `hf/` model as a folder, written only once transformers gives the same logits."""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import torch
from torch import nn

from fl_core.base.errors import InputError, ShieldwallError
from fl_core.base.files import storing
from fl_core.data.tokeniser import PADDING
from fl_core.job.sections.learners import Additions
from fl_core.learning.models import factory, hf_models, lora
from fl_core.learning.models.text import TextClassifier
from fl_core.learning.models.trials import made_up_inputs
from fl_core.learning.tasks.table import task_for
from fl_core.vectors.model_file import ModelFile, personalised_report, read_model
from shieldwall.trained.mean_pooling import as_sequence_classifier

# Of the largest logit, or of 1.
TOLERANCE = 1e-3

_PROBLEM_TYPES = {"classification": "single_label_classification", "multilabel": "multi_label_classification"}
_BILINEAR = 2


def export_folder(path: Path, out: Path) -> float:
    """Returns the largest difference in a logit."""
    stored = read_model(path)
    _require_exportable(stored, out)
    model: Any = lora.merged(factory.load(path))
    hf_models.library().logging.disable_progress_bar()
    with storing(out):
        out.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=out.parent) as scratch:
            staged = Path(scratch) / "model"
            write = _write_text_model if isinstance(model, TextClassifier) else _write_image_model
            write(model, stored, staged)
            difference, largest = _largest_difference(model, stored, staged)
            if not difference <= TOLERANCE * max(1, largest):
                raise ShieldwallError(f"transformers' logits differ by {difference:.2g}, so nothing was written.")
            for weights in staged.glob("*.safetensors"):  # which their library writes for the owner alone
                if stored.personalised:
                    weights.chmod(0o600)
                else:
                    shutil.copymode(staged / "config.json", weights)
            staged.replace(out)
    return difference


def _require_exportable(stored: ModelFile, out: Path) -> None:
    if stored.model.library != "hf":
        raise InputError(f"--format transformers is for an hf/ model, and this is {stored.model.name}. Use onnx.")
    if stored.task_spec.name not in _PROBLEM_TYPES:
        raise InputError(f"transformers has no classifier for task: {stored.task_spec.name}. Use --format onnx.")
    if stored.additions != Additions() or stored.model.batch_norm == "group_norm" or stored.framing.window:
        raise InputError("transformers cannot express pirf, ngpa, group_norm or images.window. Use --format onnx.")
    if stored.model.normalise_features:
        raise InputError("transformers cannot express model.normalise_features. Use --format onnx.")
    if out.exists() and not (out.is_dir() and not any(out.iterdir())):
        raise InputError(f"{out} exists. Give --out the name of a new folder.")


def _configuration(stored: ModelFile) -> dict[str, Any]:
    names = task_for(stored.task_spec).output_names
    keys: dict[str, Any] = {
        "id2label": dict(enumerate(names)),
        "label2id": {name: place for place, name in enumerate(names)},
        "problem_type": _PROBLEM_TYPES[stored.task_spec.name],
    }
    if mark := personalised_report(stored.personalised):
        keys["personalised"] = mark
    return keys


def _write_text_model(model: TextClassifier, stored: ModelFile, folder: Path) -> None:
    import tokenizers

    network = as_sequence_classifier(model, stored.model)
    network.config.update(_configuration(stored))
    network.save_pretrained(folder)
    tokeniser = tokenizers.Tokenizer.from_buffer(model.read_tokeniser().to_json())
    tokeniser.no_truncation()
    tokeniser.save(str(folder / "tokenizer.json"))
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_max_length": model.length,
        "model_input_names": ["input_ids", "attention_mask"],
        "pad_token": tokeniser.id_to_token(network.config.pad_token_id or 0),
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(settings, indent=2), "utf-8")


def _write_image_model(model: Any, stored: ModelFile, folder: Path) -> None:
    model.backbone.config.update(_configuration(stored))
    model.backbone.save_pretrained(folder)
    _, height, width = stored.model.input
    resize = stored.framing.resize or max(height, width)
    settings = {
        # The plain processor that scales, crops the centre and normalises.
        "image_processor_type": "BitImageProcessor",
        "size": {"height": resize[0], "width": resize[1]} if isinstance(resize, tuple) else {"shortest_edge": resize},
        "resample": _BILINEAR,
        "crop_size": {"height": height, "width": width},
        "image_mean": model.mean.flatten().tolist(),
        "image_std": model.std.flatten().tolist(),
    }
    (folder / "preprocessor_config.json").write_text(json.dumps(settings, indent=2), "utf-8")


@torch.no_grad()
def _largest_difference(model: nn.Module, stored: ModelFile, folder: Path) -> tuple[float, float]:
    """With the largest logit."""
    transformers = hf_models.library()
    inputs = made_up_inputs(model, 5, stored.model.input)
    if isinstance(model, TextClassifier):
        loaded = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
        is_token = inputs != PADDING
        tokens = inputs.long().masked_fill(~is_token, loaded.config.pad_token_id or 0)
        theirs = loaded(input_ids=tokens, attention_mask=is_token.long()).logits
    else:
        loaded = transformers.AutoModelForImageClassification.from_pretrained(folder)
        theirs = loaded((inputs.expand(-1, 3, -1, -1) - model.get_buffer("mean")) / model.get_buffer("std")).logits
    ours = model(inputs)
    return float((ours - theirs).abs().max()), float(ours.abs().max())
