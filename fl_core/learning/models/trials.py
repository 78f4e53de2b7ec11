"""Made-up inputs and weights, for trying a model without a site's records."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from fl_core.base.errors import InputError
from fl_core.learning.models.copying import copy_of
from fl_core.learning.models.text import text_classifier_in
from fl_core.learning.tasks.outputs import each, named


def made_up_inputs(model: nn.Module, count: int, shape: tuple[int, ...], seed: int = 0) -> Tensor:
    generator = torch.Generator().manual_seed(seed)
    if (classifier := text_classifier_in(model)) and shape == (classifier.length,):
        return classifier.made_up_tokens(count, generator)
    return torch.rand(count, *shape, generator=generator)


def trial_outputs(model: nn.Module, shape: tuple[int, ...], *, count: int = 3, with_gradients: bool = False) -> Any:
    """For that many made-up records."""
    try:
        with torch.set_grad_enabled(with_gradients):
            return model.eval()(made_up_inputs(model, count, shape))
    except InputError:
        raise
    except Exception as error:  # a site's own model can fail in any way
        raise InputError(f"model: it cannot take an input of {list(shape)}: {error}") from None


@torch.no_grad()
def with_made_up_weights(model: nn.Module) -> nn.Module:
    """A copy. The coordinator's weights and statistics could be chosen to pass a trial."""
    trial = copy_of(model)
    generator = torch.Generator().manual_seed(0)
    for parameter in filter(Tensor.is_floating_point, trial.parameters()):
        inputs = max(1, math.prod(parameter.shape[1:]))
        parameter.copy_(torch.randn(parameter.shape, generator=generator) / math.sqrt(inputs))
    for buffer in trial.buffers():
        if buffer.is_floating_point():
            # Above zero, since it may be a variance.
            buffer.copy_(torch.rand(buffer.shape, generator=generator) + 0.5)
    return trial


class Damped(nn.Module):
    """Brings a model's outputs to at most 1 on those inputs. Large logits would leave a loss no gradient."""

    def __init__(self, model: nn.Module, inputs: Tensor) -> None:
        super().__init__()
        self.model = model
        with torch.no_grad():
            outputs = named(model.eval()(inputs)).values()
        self._largest = max([1.0, *(float(own.abs().max()) for own in outputs if own.is_floating_point())])

    def forward(self, inputs: Tensor) -> Any:
        return each(lambda own: own / self._largest if own.is_floating_point() else own, self.model(inputs))
