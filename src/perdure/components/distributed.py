"""Running one training on several devices of a machine, with the result of a single device."""

import multiprocessing
import os
import pickle
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from multiprocessing.connection import Connection
from pathlib import Path

import torch
from lightning.fabric.plugins.environments.lightning import LightningEnvironment
from torch import distributed, nn

from perdure.components.faults import explain
from perdure.core.errors import PerdureError

# The other ranks wait while the first scores the model or saves it.
_PATIENCE = timedelta(hours=6)


class Ranks(LightningEnvironment):
    """Tells Lightning that the processes already exist, whatever SLURM or torchrun left behind."""

    def __init__(self, rank: int) -> None:
        super().__init__()
        self._rank = rank

    @property
    def creates_processes_externally(self) -> bool:
        return True

    def local_rank(self) -> int:
        return self._rank

    def node_rank(self) -> int:
        return 0


@contextmanager
def _group(rank: int, size: int, folder: str, on_gpu: bool) -> Iterator[None]:
    """Meet through a file, as torch's TCP store would listen on every interface."""
    for library in ("GLOO", "NCCL"):
        os.environ[f"{library}_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    meeting = (Path(folder) / "group").as_uri()
    distributed.init_process_group("nccl" if on_gpu else "gloo", meeting, _PATIENCE, size, rank)
    try:
        yield
    finally:
        distributed.destroy_process_group()


def _follow(
    work: bytes, rank: int, size: int, folder: str, on_gpu: bool, threads: int, line: Connection
) -> None:
    torch.set_num_threads(threads)
    try:
        run = pickle.loads(work)
        line.send(None)
        with _group(rank, size, folder, on_gpu):
            run(rank)
    except Exception as error:
        with suppress(BrokenPipeError):
            line.send(str(explain(error)))
    except KeyboardInterrupt:
        pass


@contextmanager
def followers(size: int, work: Callable[[int], object], on_gpu: bool) -> Iterator[None]:
    """Run `work(rank)` in a new process for each rank but 0, which is the block's."""
    if size == 1:
        yield
        return
    context, threads = multiprocessing.get_context("spawn"), torch.get_num_threads()
    share = max(threads // size, 1)
    # Pickled here, because multiprocessing would put the weights in memory that all ranks share.
    packed = pickle.dumps(work)
    processes, lines = [], []
    with tempfile.TemporaryDirectory() as folder:
        try:
            for rank in range(1, size):
                line, theirs = context.Pipe(duplex=False)
                arguments = packed, rank, size, folder, on_gpu, share, theirs
                processes.append(context.Process(target=_follow, args=arguments))
                processes[-1].start()
                theirs.close()
                lines.append(line)
            for line in lines:
                _listen(line)
            torch.set_num_threads(share)
            with _group(0, size, folder, on_gpu):
                try:
                    yield
                except RuntimeError:
                    for line in (line for line in lines if line.poll(1)):
                        _listen(line)
                    raise
        finally:
            torch.set_num_threads(threads)
            for process in processes:
                process.kill()
                process.join()


def _listen(line: Connection) -> None:
    try:
        failure = line.recv()
    except EOFError:
        failure = "it was killed. If memory ran out, lower train.batch_size."
    if failure is not None:
        raise PerdureError(f"A process of the training stopped: {failure}")


class RunningStatistics:
    """Keeps batch normalisation's averages as if one process had seen every rank's batches.

    DDP would keep the first rank's alone. An exponential average over consecutive stretches of
    batches can be put together exactly from each stretch's own.
    """

    def __init__(self, model: nn.Module) -> None:
        self._buffers = [
            (norm.momentum, norm.num_batches_tracked, norm.running_mean, norm.running_var)
            for norm in model.modules()
            if isinstance(norm, nn.modules.batchnorm._BatchNorm)
        ]
        self._before = self._read() if self._buffers else None

    def _read(self) -> torch.Tensor:
        return torch.cat([b.reshape(-1).double() for _, *own in self._buffers for b in own])  # type: ignore[union-attr]

    def merge(self) -> None:
        if self._before is None:
            return
        own = self._read()
        ranks = [torch.empty_like(own) for _ in range(distributed.get_world_size())]
        distributed.all_gather(ranks, own)
        sizes = [1 + 2 * mean.numel() for _, _, mean, _ in self._buffers]  # type: ignore[union-attr]
        layers = torch.stack([self._before.to(own), *ranks]).split(sizes, 1)
        for (momentum, *buffers), (start, *ends) in zip(self._buffers, layers, strict=True):
            count, averages = start[0], start[1:]
            for end in ends:
                seen = end[0] - start[0]
                kept = (1 - (momentum or 0)) ** seen
                count, averages = count + seen, kept * (averages - start[1:]) + end[1:]
            for buffer, value in zip(buffers, (count, *averages.chunk(2)), strict=True):
                buffer.copy_(value)  # type: ignore[union-attr]
        self._before = self._read()
