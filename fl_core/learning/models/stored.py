"""Fits a model file's tensors to the model that is built for it here."""

import logging
from pathlib import Path

import numpy as np
import torch
from torch import nn

from fl_core.base.errors import InputError, printable
from fl_core.learning.models import buffers, constants, flat, tensor_names
from fl_core.vectors.model_file import ModelFile

log = logging.getLogger(__name__)


def fitted_to(model: nn.Module, stored: ModelFile, path: Path) -> ModelFile:
    """In the model's layout, whose order depends on what is frozen. Release 0.1.0 stored only floating buffers."""
    layout = flat.layout_of(model)
    if layout == stored.layout:
        return stored

    def misfit(words: str) -> InputError:
        return InputError(
            f"The tensors in {path} are not those of the model '{stored.model.name}' here: {words}. If the model was "
            "given to `simulate` as an object, give `load_model` the same, or install it and name it in the job."
        )

    theirs = stored.layout.split(stored.weights)
    ours = layout.split(flat.weights_of(model))
    matches = tensor_names.matched(model, tensor_names.aliases_of(model), theirs)
    absent = [name for name in ours if not matches[name]]
    may_be_absent = buffers.not_floating(model)
    for name, values in ours.items():
        if name in absent and name not in may_be_absent:
            raise misfit(f"the file lacks '{name}'")
        for spelling in matches[name]:
            if theirs[spelling].shape != values.shape:
                raise misfit(f"'{name}' is {list(theirs[spelling].shape)} there, and {list(values.shape)} here")
            if not np.array_equal(theirs[spelling], theirs[matches[name][0]], equal_nan=True):
                raise misfit(f"'{name}' and '{printable(spelling)}' differ there, and are tied here")
            ours[name] = theirs[spelling]
    given = {spelling: torch.tensor(theirs[spelling]) for name in buffers.constant(model) for spelling in matches[name]}
    if constant := constants.contradicted(model, given, matches):
        raise misfit(f"'{constant}' has other values there than the model always builds it with")
    if surplus := tensor_names.unmatched(theirs, matches):
        raise misfit(f"the model lacks '{printable(surplus[0])}'")
    for name in absent:
        log.warning("%s lacks the buffer '%s', which keeps the values that the model was built with.", path, name)
    return stored.laid_out(layout, np.concatenate([values.ravel() for values in ours.values()]))
