"""PIRF's terms (Paper B, §3.3). Each is a mean over a batch. Eq. 6–8 are `additions.Encoder`."""

import torch
from torch import Tensor, nn

from fl_core.data.dataset import UNKNOWN_LABEL


def attribute_loss(logits: Tensor, attribute: Tensor) -> Tensor:
    """Eq. 10, negated: what a head that reads the attribute minimises. A record without one adds nothing."""
    total = nn.functional.cross_entropy(logits, attribute, ignore_index=UNKNOWN_LABEL, reduction="sum")
    return total / (attribute != UNKNOWN_LABEL).sum().clamp(min=1)


def confusion(logits: Tensor, prior: Tensor) -> Tensor:
    """The encoder's side of Eq. 10–11: how far the adversary is from a guess by the attribute's frequencies.

    Raising the adversary's loss instead has no bound, and is best met by a code that tells the attribute backwards.
    """
    return nn.functional.kl_div(logits.log_softmax(dim=1), prior.expand_as(logits), reduction="batchmean")


def clipped(codes: Tensor, clip: float) -> Tensor:
    """Before Eq. 12. The encoder could otherwise outgrow the noise."""
    return codes * (clip / codes.norm(dim=1, keepdim=True).clamp(min=clip))


def noised(codes: Tensor, noise: float) -> Tensor:
    """Eq. 12."""
    return codes + noise * torch.randn_like(codes)


def independence(task: Tensor, private: Tensor) -> Tensor:
    """Eq. 13: the sum of the squared covariances between the two codes."""
    covariances = (task - task.mean(dim=0)).T @ (private - private.mean(dim=0)) / max(1, len(task) - 1)
    return covariances.square().sum()


def jacobian_overlap(task: Tensor, private: Tensor, inputs: Tensor) -> Tensor:
    """Eq. 15, ‖J_y J_pᵀ‖², estimated without bias in two backward passes."""
    return (projected_jacobian(task, inputs) * projected_jacobian(private, inputs)).sum(dim=1).square().sum() / len(
        task
    )


def projected_jacobian(outputs: Tensor, inputs: Tensor) -> Tensor:
    """For each record vᵀJ, where v holds random signs."""
    signs = torch.randint_like(outputs, 2) * 2 - 1
    return torch.autograd.grad((outputs * signs).sum(), inputs, create_graph=True)[0].flatten(1)


def reconstruction(rebuilt: Tensor, images: Tensor) -> Tensor:
    """Eq. 16, for each pixel, so that its weight means the same at any size."""
    return (rebuilt - images).square().mean()


def kl_from_prior(mean: Tensor, log_variance: Tensor) -> Tensor:
    """Eq. 17."""
    return (mean.square() + log_variance.exp() - log_variance - 1).sum(dim=1).mean() / 2


def renyi_estimates(codes: Tensor, noise: float, order: float) -> Tensor:
    """Eq. 19, for each record: the divergence of its noised code from noise alone. It is not an ε of DP."""
    return order * codes.square().sum(dim=1) / (2 * noise**2)


def within_cap(codes: Tensor, noise: float, order: float, cap: float) -> Tensor:
    """Eq. 20: the codes, shrunk until the mean of their estimates is at most the cap."""
    return codes * (cap / renyi_estimates(codes, noise, order).mean().clamp(min=cap)).sqrt()
