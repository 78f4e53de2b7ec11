"""NGPA's terms (Paper B, §3.4). Rows are unlabelled images, and sums over those are taken as means."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from fl_core.learning.few_samples.pirf import projected_jacobian
from fl_core.learning.few_samples.selection import HIGHEST_RANK, largest_places

_LABELLED_AT_ONCE = 1024
_TINY = 1e-12


@dataclass(frozen=True)
class Neighbours:
    """For each unlabelled image, its nearest labelled ones."""

    places: Tensor
    log_kernel: Tensor


def embedding(codes: Tensor, noise: float) -> Tensor:
    """Eq. 36, on codes of length 1, so that the temperature and the noise mean the same in any model."""
    return nn.functional.normalize(codes.float(), dim=1) + noise * torch.randn_like(codes)


def noise_at(first: float, decay: float, version: int) -> float:
    """Eq. 36's σ, which decays with each round."""
    return first * decay**version


def log_kernel(unlabelled: Tensor, labelled: Tensor, temperature: float) -> Tensor:
    """Eq. 21."""
    squares = unlabelled.square().sum(dim=1, keepdim=True) + labelled.square().sum(dim=1) - 2 * unlabelled @ labelled.T
    return -squares.clamp(min=0) / temperature**2


def nearest(unlabelled: Tensor, labelled: Tensor, count: int, temperature: float) -> Neighbours:
    """Eq. 34. The kernel exists a block at a time."""
    best = unlabelled.new_zeros(len(unlabelled), 0)
    places = best.long()
    for start in range(0, len(labelled), _LABELLED_AT_ONCE):
        block = log_kernel(unlabelled, labelled[start : start + _LABELLED_AT_ONCE], temperature)
        own = torch.arange(start, start + block.shape[1], device=block.device).expand_as(block)
        candidates = torch.cat([best, block], dim=1)
        # No log of the kernel is above 0, and the bits of a float32's size are in the same order as the sizes.
        ranks = HIGHEST_RANK - candidates.detach().float().abs().view(torch.int32).long()
        chosen = largest_places(ranks, min(count, candidates.shape[1]))
        best = candidates.gather(1, chosen)
        places = torch.cat([places, own], dim=1).gather(1, chosen)
    return Neighbours(places, best)


def influence(neighbours: Neighbours, cap: float) -> Tensor:
    """Eq. 22's α, moved towards equal shares just far enough to meet Eq. 35. The cap is at least one such share."""
    shares, equal = neighbours.log_kernel.softmax(dim=1), 1 / neighbours.places.shape[1]
    room = max(cap - equal, _TINY)
    return equal + (shares - equal) * (room / (shares - equal).square().sum(dim=1, keepdim=True).clamp(min=room)).sqrt()


def propagated(shares: Tensor, labels: Tensor, classes: int) -> Tensor:
    """Eq. 22's ŷ. `labels` are the neighbours'."""
    return shares.new_zeros(len(shares), classes).scatter_add(1, labels, shares)


def smoothed(soft_labels: Tensor, smoothing: float) -> Tensor:
    """Eq. 23."""
    return (1 - smoothing) * soft_labels + smoothing / soft_labels.shape[1]


def propagation_loss(logits: Tensor, soft_labels: Tensor) -> Tensor:
    """Eq. 24."""
    return nn.functional.kl_div(logits.log_softmax(dim=1), soft_labels, reduction="batchmean")


def alignment(neighbours: Neighbours, labels: Tensor, soft_labels: Tensor) -> Tensor:
    """Eq. 25, over the pairs that Eq. 34 keeps."""
    similarity = nn.functional.normalize(soft_labels, dim=1).gather(1, labels)
    return (neighbours.log_kernel.exp() - similarity).square().sum(dim=1).mean()


def leakage(shares: Tensor, answers: Tensor, soft_labels: Tensor) -> Tensor:
    """Eq. 27 with Eq. 28, whose σ² is part of the weight. `answers` are the model's for the neighbours. No ε of DP."""
    return (shares * (answers - soft_labels[:, None]).square().sum(dim=2)).sum(dim=1).mean() / 2


def teacher_loss(logits: Tensor, teacher_logits: Tensor, confidence: float) -> Tensor:
    """Eq. 29, where the teacher is that sure."""
    sureness, labels = teacher_logits.softmax(dim=1).max(dim=1)
    return (nn.functional.cross_entropy(logits, labels, reduction="none") * (sureness >= confidence)).mean()


def gradient_penalty(answers: Tensor, inputs: Tensor) -> Tensor:
    """Eq. 31, estimated without bias in one backward pass."""
    return projected_jacobian(answers, inputs).square().sum() / len(answers)


def entropy(soft_labels: Tensor) -> Tensor:
    """Eq. 32."""
    return -(soft_labels * soft_labels.clamp(min=_TINY).log()).sum(dim=1).mean()
