"""SAM's and DINOv2's image encoders, frozen. They are no part of a model's weights."""

from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from perdure.core.errors import InputError
from perdure.models.detany4d.config import FramesConfig

SAM_CHANNELS = 256
_MEAN, _SPREAD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def from_hub(kind: str, name: str, **options: Any) -> Any:
    """A class of transformers, loaded from the hub or a folder."""
    import transformers

    transformers.logging.set_verbosity_error()
    try:
        return getattr(transformers, kind).from_pretrained(name, **options)
    except (OSError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"{name} could not be loaded: {cause} Check the name and the network, or give a "
            "folder that holds the model."
        ) from error


def load_strictly(kind: str, name: str) -> Any:
    """transformers would fill missing weights with random ones, and fall back on pickles."""
    model, report = from_hub(kind, name, use_safetensors=True, output_loading_info=True)
    if missing := sorted(report["missing_keys"]):
        raise InputError(f"{name} lacks {missing[0]}, so it is not a {kind}. Check the name.")
    return model.eval().requires_grad_(False).to("cuda" if torch.cuda.is_available() else "cpu")


class Foundation:
    def __init__(self, config: FramesConfig) -> None:
        self._sam = load_strictly("SamModel", str(config.sam)).vision_encoder
        self._dino = load_strictly("Dinov2Model", str(config.dino))
        self._side = config.width // 16
        # SAM is built for 1024 pixels, and resizes only its relative positions by itself.
        positions = self._sam.pos_embed.movedim(3, 1)
        resized = F.interpolate(positions, self._side, mode="bicubic").movedim(1, 3)
        self._sam.pos_embed = torch.nn.Parameter(resized, requires_grad=False)
        self._sam.patch_embed.image_size = (config.width, config.width)

    @torch.no_grad()
    def __call__(self, images: Float[Tensor, "n 3 h w"]) -> Float[Tensor, "n c h/16 w/16"]:
        """SAM's features and then DINOv2's, on one grid, in half precision as they are cached."""
        images = images.to(self._dino.device)
        mean, spread = (images.new_tensor(values)[:, None, None] for values in (_MEAN, _SPREAD))
        images = (images - mean) / spread
        side = self._side * self._dino.config.patch_size
        tokens = self._dino(F.interpolate(images, side, mode="bicubic", antialias=True))[0][:, 1:]
        semantic = tokens.mT.unflatten(2, (self._side, self._side))
        return torch.cat([self._sam(images)[0], semantic], 1).half().cpu()


@cache
def foundation(config: FramesConfig) -> Foundation:
    return Foundation(config)


def input_channels(config: FramesConfig) -> int:
    if config.dino is None:
        return 3
    return SAM_CHANNELS + int(from_hub("AutoConfig", config.dino).hidden_size)
