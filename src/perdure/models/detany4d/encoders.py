"""From a frame, or its frozen features, to a coarse map for attention and a fine one for pixels."""

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from perdure.models.detany4d.attention import Attention
from perdure.models.detany4d.foundation import SAM_CHANNELS

Maps = tuple[Float[Tensor, "n d h w"], Float[Tensor, "n d/2 height/4 width/4"]]


def convolution(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Module:
    layer = nn.Conv2d(inputs, outputs, size, stride, (size - 1) // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.layer = convolution(width, width)

    def forward(self, maps: Tensor) -> Tensor:
        return maps + self.layer(maps)  # type: ignore[no-any-return]


class SmallEncoder(nn.Module):
    """A convolutional encoder that trains from scratch on a CPU. Its coarse stride is 8."""

    def __init__(self, width: int) -> None:
        super().__init__()
        half, wide = width // 2, 3 * width // 2
        self.fine = nn.Sequential(convolution(3, half, 6, 4), _Residual(half))
        self.middle = nn.Sequential(convolution(half, width, stride=2), _Residual(width))
        self.deep = nn.Sequential(
            convolution(width, wide, stride=2), _Residual(wide), _Residual(wide)
        )
        self.whole, self.back = nn.Linear(wide, width), nn.Conv2d(wide, width, 1)
        self.merge = convolution(width, width)

    def forward(self, images: Tensor) -> Maps:
        fine = self.fine(images - 0.5)
        middle = self.middle(fine)
        deep = self.deep(middle)
        context = self.back(deep) + self.whole(deep.mean((2, 3)))[..., None, None]
        return self.merge(middle + F.interpolate(context, scale_factor=2)), fine


class Aggregator(nn.Module):
    """SAM's tokens take in DINOv2's: at their own place by a gate, and anywhere by attention."""

    def __init__(self, inputs: int, width: int, heads: int) -> None:
        super().__init__()
        self.sam = nn.Sequential(nn.LayerNorm(SAM_CHANNELS), nn.Linear(SAM_CHANNELS, width))
        self.dino = nn.Sequential(nn.Linear(inputs - SAM_CHANNELS, width), nn.LayerNorm(width))
        self.gate, self.attention = nn.Linear(2 * width, width), Attention(width, heads)
        self.merge = _Residual(width)
        self.fine = nn.ConvTranspose2d(width, width // 2, 4, 4)

    def forward(self, features: Tensor) -> Maps:
        tokens = features.flatten(2).mT
        sam, dino = self.sam(tokens[..., :SAM_CHANNELS]), self.dino(tokens[..., SAM_CHANNELS:])
        tokens = sam + self.gate(torch.cat([sam, dino], -1)).sigmoid() * dino
        tokens = tokens + self.attention(tokens, dino)
        coarse = self.merge(tokens.mT.unflatten(2, features.shape[2:]))
        return coarse, self.fine(coarse)
