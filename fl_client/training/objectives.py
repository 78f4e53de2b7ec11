"""What FedProx, SCAFFOLD and MOON add to local training."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from fl_client.protocol.effects import Train
from fl_core.base.arrays import Floats
from fl_core.base.errors import InputError
from fl_core.job.schema import Job
from fl_core.learning.models import flat
from fl_core.learning.tasks.table import task_of
from fl_core.learning.tasks.task import Objective


class GradientTerms:
    """The terms that read no record. They are added to a gradient once it has been clipped and noised."""

    def __init__(self, work: Train, parameters: Sequence[Tensor]) -> None:
        training = work.job.training
        self._parameters, self._mu = parameters, training.extra_weight
        self._start = [own.detach().clone() for own in parameters] if training.algorithm == "fedprox" else None
        self._correction = None if work.correction is None else _shaped_like(work.correction, parameters)

    @torch.no_grad()
    def add(self) -> None:
        """FedProx's μ/2 · ‖w − w₀‖² (Li et al., 2020), or SCAFFOLD's c − cᵢ."""
        for place, parameter in enumerate(self._parameters):
            if parameter.grad is not None and self._start:
                parameter.grad.add_(parameter - self._start[place], alpha=self._mu)
            if parameter.grad is not None and self._correction:
                parameter.grad.add_(self._correction[place])


def _shaped_like(values: Floats, parameters: Sequence[Tensor]) -> list[Tensor]:
    parts = torch.from_numpy(values).split([own.numel() for own in parameters])
    return [part.view(own.shape).to(own) for part, own in zip(parts, parameters, strict=True)]


def objective_of(work: Train, model: nn.Module) -> Objective:
    """`model` has the global weights. In a client's first round MOON's term is a constant."""
    task_losses = task_of(work.job).objective
    training = work.job.training
    if training.algorithm != "moon" or work.previous is None or training.extra_weight == 0:
        return task_losses
    shared, previous = copy.deepcopy(model).eval(), copy.deepcopy(model).eval()
    flat.load_weights(previous, work.previous)

    def losses(trained: nn.Module, inputs: Tensor, targets: Tensor) -> Tensor:
        with _representations(trained) as own:
            plain = task_losses(trained, inputs, targets)
        towards, away = representation(shared, inputs), representation(previous, inputs)
        return plain + training.extra_weight * contrastive(own[-1], towards, away, training.temperature)

    return losses


def contrastive(own: Tensor, shared: Tensor, previous: Tensor, temperature: float) -> Tensor:
    """MOON's Eq. 3 (Li, He and Song, 2021): be like the global model, and unlike the client's last."""
    towards, away = (nn.functional.cosine_similarity(own, other) for other in (shared, previous))
    return nn.functional.softplus((away - towards) / temperature)


@torch.no_grad()
def representation(model: nn.Module, inputs: Tensor) -> Tensor:
    with _representations(model) as seen:
        model(inputs)
    return seen[-1]


@contextmanager
def _representations(model: nn.Module) -> Iterator[list[Tensor]]:
    """What each linear layer is given, in order. The last is the output layer's, which MOON compares."""
    seen: list[Tensor] = []
    layers = [layer for layer in model.modules() if isinstance(layer, nn.Linear)]
    handles = [layer.register_forward_pre_hook(lambda _, given: seen.append(given[0].flatten(1))) for layer in layers]
    try:
        yield seen
    finally:
        for handle in handles:
            handle.remove()


def require_representation(model: nn.Module, job: Job) -> None:
    with _representations(model) as seen:
        model.eval()(torch.zeros(2, *job.model.input))
    if not (seen and seen[-1].requires_grad):
        raise InputError(
            "training.algorithm: moon shapes what a model's last linear layer is given, and no layer before one "
            "is trained here. Train more layers, or use another algorithm."
        )
