"""On a GPU: convolutions against torch's gather path, and training at the paper's size."""

import sys
from functools import partial

import torch
from lightning.fabric.utilities import move_data_to_device

from benchmarks.timing import median_seconds, ratio
from perdure.models.backbones.config import PTv3Config, UNetConfig
from perdure.models.methods import METHODS
from perdure.models.rescene4d.batch import collate
from perdure.models.rescene4d.config import ReScene4DConfig
from perdure.models.rescene4d.network import ReScene4D
from perdure.models.sparse import gather
from perdure.models.sparse.engine import kernels_for
from tests.models.reference import terrain_grid, terrain_sample


def convolve(kernels, features, weight, pairs):
    results = (
        kernels.convolve(features, weight, pairs),
        kernels.convolve(features, weight.mT, pairs.transposed),
        kernels.weight_gradient(features, features, pairs),
    )
    results[-1][0, 0, 0].item()
    return results


def train(model, optimizer, batches, device):
    """Each batch is new, so its maps are built, as in training."""
    with torch.autocast(device.type, torch.bfloat16, enabled=device.type == "cuda"):
        terms = METHODS["rescene4d"](model).losses(move_data_to_device(batches.pop(), device))
    optimizer.zero_grad()
    sum(terms.values()).backward()
    optimizer.step()
    next(model.parameters()).sum().item()


def main(device="cuda", voxels=130_000):
    if device == "cuda" and not torch.cuda.is_available():
        sys.exit("This needs a CUDA device.")
    device = torch.device(device)
    dtype = torch.bfloat16 if device.type == "cuda" else torch.float32
    for size in (voxels, 10 * voxels):
        pairs = terrain_grid(size).neighbours(3)
        for channels in (32, 96, 256):
            features = torch.randn(pairs.source_count, channels, device=device, dtype=dtype)
            weight = torch.randn(27, channels, channels, device=device, dtype=dtype)
            ours, theirs = (
                partial(convolve, k, features, weight, pairs)
                for k in (kernels_for(device, dtype), gather)
            )
            for found, wanted in zip(ours(), theirs(), strict=True):
                assert (found - wanted).abs().max() < 0.03 * wanted.abs().max()
            ratio(
                f"{pairs.source_count:,} voxels, {channels} channels",
                median_seconds(ours),
                "gather",
                median_seconds(theirs),
            )
    samples = [terrain_sample(2 * voxels, seed) for seed in range(4)]
    for backbone in (UNetConfig(), PTv3Config()):
        config = ReScene4DConfig(backbone=backbone, contrastive=True, st_masking=True)
        own = samples[: 4 if backbone.name == "unet" else 1]
        model, batches = ReScene4D(config, 18).to(device), [collate(own, config) for _ in range(6)]
        optimizer = torch.optim.AdamW(model.parameters(), fused=True)
        seconds = median_seconds(partial(train, model, optimizer, batches, device), 5)
        print(f"{backbone.name}, every weight trained: {len(own) / seconds:.1f} sequences a second")
