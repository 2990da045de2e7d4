"""A training step of ReScene4D on one thread, against the same model in plain torch."""

import multiprocessing
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext

import psutil
import torch

from benchmarks.timing import ratio, timed
from perdure.models.backbones.config import PTv3Config, UNetConfig
from perdure.models.methods import METHODS
from perdure.models.rescene4d.batch import collate
from perdure.models.rescene4d.config import ReScene4DConfig
from perdure.models.rescene4d.network import ReScene4D
from tests.models.reference import plain_torch, terrain_sample

# At the paper's depth, plain attention over 60,000 voxels would need more than 24 GB.
PTV3 = PTv3Config(
    encoder_depths=(1,) * 5,
    decoder_depths=(1,) * 4,
    encoder_heads=(2, 4, 8, 16, 32),
    decoder_heads=(4, 4, 8, 16),
)


def measure(backbone, voxels, reference):
    """Seconds, gigabytes above those of the model and its optimiser, and the loss."""
    config = ReScene4DConfig(backbone=backbone, contrastive=True, st_masking=True)
    torch.manual_seed(0)
    torch.set_num_threads(1)
    model, process = ReScene4D(config, 18), psutil.Process()
    optimizer = torch.optim.AdamW(model.parameters(), 0.0, fused=True)

    def step(batch):
        optimizer.zero_grad()
        loss = sum(METHODS["rescene4d"](model).losses(batch).values())
        loss.backward()
        optimizer.step()
        return loss.item()

    def watch():
        while True:
            used.append(process.memory_info().rss)
            time.sleep(0.005)

    small, batch = (collate([terrain_sample(n)], config) for n in (1000, voxels))
    with plain_torch() if reference else nullcontext():
        step(small)
        used = [process.memory_info().rss]
        threading.Thread(target=watch, daemon=True).start()
        seconds, loss = timed(lambda: step(batch))
    return seconds, (max(used) - used[0]) / 2**30, loss, len(batch.grid)


def main(sizes=(6000, 60_000)):
    for backbone in (UNetConfig(), PTV3):
        for voxels in sizes:
            with ProcessPoolExecutor(
                1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
            ) as pool:
                ours, theirs = (
                    pool.submit(measure, backbone, voxels, r).result() for r in (False, True)
                )
            assert abs(ours[2] / theirs[2] - 1) < 1e-2
            ratio(f"{backbone.name}, {ours[3]:,} voxels", ours[0], "plain torch", theirs[0])
            print(f"  {ours[1]:.2f} GB against {theirs[1]:.2f} GB", flush=True)
