"""A frozen encoder's features on disk, named by its weights and by what it was given."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save, save_file
from torch import Tensor

from perdure.components.provenance import source_digest
from perdure.core.files import replacing
from perdure.core.voxels import ITEM_SHIFT
from perdure.models.backbones.ptv3 import PointTransformer
from perdure.models.sparse.grid import Grid

_CODE = ("core/curves.py", "models/backbones", "models/sparse")


class EncoderCache:
    """Each scan is encoded alone and kept in bfloat16, so a result does not depend on hits."""

    def __init__(self, backbone: PointTransformer, folder: Path) -> None:
        weights = {n: v for n, v in backbone.state_dict().items() if not n.startswith("dec.")}
        config = backbone.config
        context = f"{config.encoder_heads} {config.patch_size} {source_digest(_CODE)}"
        self._folder = (
            folder / "encoded" / hashlib.sha256(save(weights) + context.encode()).hexdigest()[:16]
        )

    def __call__(
        self, encode: Callable[[Tensor, Grid], list[Tensor]], features: Tensor, grid: Grid
    ) -> list[Tensor]:
        starts, scans = np.flatnonzero(np.diff(grid.items)) + 1, []
        keys, on_host = grid.keys & (1 << ITEM_SHIFT) - 1, features.cpu().numpy()
        for own, inputs in zip(np.split(keys, starts), np.split(on_host, starts), strict=True):
            path = self._folder / hashlib.sha256(own.tobytes() + inputs.tobytes()).hexdigest()[:32]
            levels = None
            with suppress(FileNotFoundError, SafetensorError):
                levels = load_file(path)
            if levels is None:
                encoded = encode(torch.from_numpy(inputs).to(features.device), Grid(own))
                levels = {str(i): level.bfloat16().cpu() for i, level in enumerate(encoded)}
                with replacing(path) as scratch:
                    save_file(levels, scratch)
            scans.append([levels[str(i)].to(features.device) for i in range(len(levels))])
        return [torch.cat(level).to(features.dtype) for level in zip(*scans, strict=True)]
