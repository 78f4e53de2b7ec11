"""Paper B's attention modules. Each starts as the identity, so that it can be put into a pretrained network."""

import torch
from torch import Tensor, nn

_REDUCTION = 4


def _bottleneck(channels: int, between: nn.Module) -> nn.Sequential:
    """Two 1 × 1 layers, which start at zero."""
    narrow = max(1, channels // _REDUCTION)
    return nn.Sequential(nn.Conv2d(channels, narrow, 1), between, _zeroed(nn.Conv2d(narrow, channels, 1)))


def _zeroed(layer: nn.Conv2d) -> nn.Conv2d:
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


class ChannelAttention(nn.Module):
    """Figure 2: softmax weights from the pooled map, times the map after two linear layers. Added to the map."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weigh, self.transform = _bottleneck(channels, nn.ReLU()), _bottleneck(channels, nn.Identity())

    def forward(self, maps: Tensor) -> Tensor:
        weights = self.weigh(maps.mean((2, 3), keepdim=True)).softmax(dim=1)
        return maps + maps.shape[1] * weights * self.transform(maps)


class ChannelAndSpatialAttention(nn.Module):
    """Figure 3: a gate on each channel, and then on each position. GroupNorm stands in for its BatchNorm."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.channel = _bottleneck(channels, nn.GELU())
        self.spatial = nn.Sequential(
            nn.Conv2d(2, 4, 3, padding=1), nn.GroupNorm(1, 4), nn.GELU(), _zeroed(nn.Conv2d(4, 1, 1))
        )

    def forward(self, maps: Tensor) -> Tensor:
        pooled = self.channel(maps.mean((2, 3), keepdim=True)) + self.channel(maps.amax((2, 3), keepdim=True))
        maps = maps * 2 * pooled.sigmoid()
        return maps * 2 * self.spatial(torch.stack([maps.mean(1), maps.amax(1)], dim=1)).sigmoid()
