"""Carries out the terms that an algorithm adds to local training."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from typing_extensions import assert_never

from fl_client.protocol.effects import Train
from fl_core.base.arrays import Floats
from fl_core.base.errors import InputError
from fl_core.job.schema import Job
from fl_core.learning.algorithms.terms import Contrastive, Correction, Proximal
from fl_core.learning.models import flat
from fl_core.learning.models.copying import copy_of
from fl_core.learning.tasks.table import task_of
from fl_core.learning.tasks.task import Objective


class LocalObjective:
    """The task's loss with the algorithm's terms. The model that it is given holds the round's global weights."""

    def __init__(self, work: Train, model: nn.Module, parameters: Sequence[Tensor]) -> None:
        self.losses: Objective = task_of(work.job).objective
        self._parameters = parameters
        self._pulls: list[tuple[float, list[Tensor]]] = []
        self._corrections: list[list[Tensor]] = []
        for term in work.terms:
            match term:
                case Proximal(mu):
                    self._pulls.append((mu, [own.detach().clone() for own in parameters]))
                case Correction(vector):
                    self._corrections.append(_shaped_like(vector, parameters))
                case Contrastive():
                    self.losses = _with_contrastive(self.losses, term, model)
                case _:
                    assert_never(term)

    @torch.no_grad()
    def add_gradient_terms(self) -> None:
        """Those that read no record, and so can be added once the gradient has been clipped and noised."""
        for place, parameter in enumerate(self._parameters):
            if parameter.grad is None:
                continue
            for mu, start in self._pulls:
                parameter.grad.add_(parameter - start[place], alpha=mu)
            for correction in self._corrections:
                parameter.grad.add_(correction[place])


def _with_contrastive(objective: Objective, term: Contrastive, model: nn.Module) -> Objective:
    shared = copy_of(model).eval()
    previous = copy_of(model).eval()
    flat.load_moving(previous, term.previous)

    def losses(trained: nn.Module, inputs: Tensor, targets: Tensor) -> Tensor:
        with _representations(trained) as own:
            plain = objective(trained, inputs, targets)
        towards = representation(shared, inputs)
        away = representation(previous, inputs)
        return plain + term.mu * contrastive(own[-1], towards, away, term.temperature)

    return losses


def _shaped_like(values: Floats, parameters: Sequence[Tensor]) -> list[Tensor]:
    parts = torch.from_numpy(values).split([own.numel() for own in parameters])
    return [part.view(own.shape).to(own) for part, own in zip(parts, parameters, strict=True)]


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

    def keep(_: nn.Module, given: tuple[Tensor, ...]) -> None:
        # A model that calls `squeeze` drops the axis of a lone record.
        seen.append(torch.atleast_2d(given[0]).flatten(1))

    handles = [layer.register_forward_pre_hook(keep) for layer in layers]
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
