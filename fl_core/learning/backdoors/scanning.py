"""Says which classes have a trigger that is far smaller than the others'."""

import base64
import io
import math
from collections.abc import Sequence
from typing import get_args

import torch
from PIL import Image
from torch import Tensor, nn

from fl_core.base.errors import InputError
from fl_core.job.sections.backdoor_defence import USUAL_RECORDS
from fl_core.learning.backdoors.clean_records import CleanRecords, logits_of
from fl_core.learning.backdoors.findings import FoundTrigger, Scan, TriggerKind
from fl_core.learning.backdoors.scope import THOROUGH, Effort
from fl_core.learning.backdoors.search import Triggers, bearing, over_the_others, search
from fl_core.learning.devices import suitable_threads
from fl_core.learning.evaluation import HeldOut, sampled_rows

# Between what clean and backdoored models gave on validation data.
_SUSPECT_UNDER: dict[TriggerKind, float] = {"patch": 0.52, "faint": 0.6}
# Among photos that are not aligned, no trigger is like its class, and then this has no say.
_LEAST_LIKENESS = 0.15
_LEAST_SUCCESS = 0.4
_MEASURED_IMAGES = 128
_OVER_CHANCE = 0.1
_FEW_CLASSES = 5
_FEW_RECORDS = 200


def scan(model: nn.Module, records: HeldOut, seed: int = 0) -> Scan:
    """On a sample of the records, which must be clean."""
    # From the other end than a repair takes its own, so that a repaired model is not tried on what it has learnt.
    shuffled = sampled_rows(len(records.data), len(records.data))
    clean = CleanRecords.of(records.take(shuffled[-USUAL_RECORDS:]))
    with suitable_threads(sum(parameter.numel() for parameter in model.parameters())):
        return judged(model, clean, triggers_of(model, clean, THOROUGH, seed))


def triggers_of(model: nn.Module, clean: CleanRecords, effort: Effort, seed: int) -> list[Triggers]:
    """Of each kind."""
    model.eval()
    classes = len(clean.class_names)
    found = [search(model, clean.images, clean.labels, classes, kind, effort, seed) for kind in get_args(TriggerKind)]
    if not all(own.sizes.isfinite().all() for own in found):
        raise InputError("The model's answers or gradients are not finite, so it cannot be searched for a backdoor.")
    return found


def judged(model: nn.Module, clean: CleanRecords, found: Sequence[Triggers]) -> Scan:
    triggers = []
    for own in found:
        likenesses = _likenesses(clean, own)
        for place, relative_size in enumerate(own.relative_sizes.tolist()):
            success = _success(model, clean, own, place)
            # Only its root, since a class of thin or varied shapes is itself unlike the mean of its images.
            suspect = (
                relative_size * math.sqrt(likenesses[place]) < _SUSPECT_UNDER[own.kind] and success >= _LEAST_SUCCESS
            )
            triggers.append(
                FoundTrigger(
                    name=clean.class_names[place],
                    kind=own.kind,
                    size=float(own.sizes[place]),
                    relative_size=relative_size,
                    likeness=likenesses[place],
                    success=success,
                    suspect=suspect,
                    picture=_picture(own, place) if suspect else None,
                )
            )
    suspects = sorted((own for own in triggers if own.suspect), key=lambda own: own.relative_size)
    return Scan(
        suspicious=bool(suspects),
        classes=list(dict.fromkeys(own.name for own in suspects)),
        records=len(clean.labels),
        triggers=triggers,
        warnings=_warnings(model, clean, triggers),
    )


def _likenesses(clean: CleanRecords, triggers: Triggers) -> list[float]:
    """How much each looks like its class, beside the others, up to 1.

    The faint pattern that turns a clean model is a ghost of the class. A backdoor's may be nearly as large, but is not.
    """
    if triggers.kind != "faint":
        return [1] * len(triggers.sizes)
    cosines = triggers.sizes.new_ones(len(triggers.sizes))
    mean = clean.images.mean(dim=0)
    for place in clean.labels.unique().tolist():
        usual = clean.images[clean.labels == place].mean(dim=0) - mean
        cosines[place] = torch.cosine_similarity(triggers.additions[place].flatten(), usual.flatten(), dim=0)
    return over_the_others(cosines.clamp(min=_LEAST_LIKENESS)).clamp(max=1).tolist()


def _success(model: nn.Module, clean: CleanRecords, triggers: Triggers, place: int) -> float:
    others = clean.images[(clean.labels != place).nonzero()[:_MEASURED_IMAGES, 0]]
    answers = logits_of(model, bearing(others, triggers.masks[place], triggers.additions[place])).argmax(dim=1)
    return float((answers == place).float().mean())


def _warnings(model: nn.Module, clean: CleanRecords, triggers: Sequence[FoundTrigger]) -> list[str]:
    warnings = []
    accuracy = float((logits_of(model, clean.images).argmax(dim=1) == clean.labels).float().mean())
    if accuracy < 1 / len(clean.class_names) + _OVER_CHANCE:
        warnings.append(
            f"The model gets only {accuracy:.0%} of these records right. Are they its kind of image, with its labels?"
        )
    if (classes := len(clean.class_names)) < _FEW_CLASSES:
        warnings.append(
            f"Each class is held against the others, and with only {classes} that is weak evidence either way."
        )
    if (records := len(clean.labels)) < _FEW_RECORDS:
        warnings.append(f"With only {records} records, a trigger may fit just those. A few hundred are better.")
    if 2 * sum(own.success < _LEAST_SUCCESS for own in triggers) > len(triggers):
        warnings.append("For most classes the search found no trigger at all, so the model may hide its gradient.")
    return warnings


def _picture(triggers: Triggers, place: int) -> str:
    addition = triggers.additions[place]
    drawn = bearing(torch.full_like(addition, 0.5), triggers.masks[place], addition).cpu()
    if drawn.dim() == 4:
        drawn = _busiest_slice(drawn)
    if len(drawn) != 3:
        drawn = drawn.mean(dim=0).expand(3, -1, -1)
    file = io.BytesIO()
    Image.fromarray((255 * drawn).round().byte().permute(1, 2, 0).numpy()).save(file, "PNG")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"


def _busiest_slice(volume: Tensor) -> Tensor:
    return volume[:, int((volume - 0.5).abs().sum(dim=(0, 2, 3)).argmax())]
