"""The usual augmentation of small images. Each record is changed by draws of its own, so DP is unaffected."""

from collections.abc import Collection

import torch
from torch import Tensor, nn

from fl_core.learning.attacks.evasion import Uniform


def augment(images: Tensor, kinds: Collection[str], uniform: Uniform) -> Tensor:
    """`crop` shifts by up to an eighth of the side (4 pixels in 32), filling with black. `flip` mirrors half."""
    if not kinds or len(images) == 0:
        return images
    count, _, height, width = images.shape
    draws = torch.from_numpy(uniform(3 * count)).view(3, count).to(images.device)
    if "crop" in kinds:
        down, across = -(-height // 8), -(-width // 8)
        padded = nn.functional.pad(images, (across, across, down, down))
        windows = padded.unfold(2, height, 1).unfold(3, width, 1)
        images = windows[
            torch.arange(count), :, (draws[0] * (2 * down + 1)).long(), (draws[1] * (2 * across + 1)).long()
        ]
    if "flip" in kinds:
        images = torch.where((draws[2] < 0.5).view(-1, 1, 1, 1), images.flip(3), images)
    return images.contiguous()
