"""What a model costs to run, measured in a process of its own."""

import multiprocessing
import statistics
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import psutil

from perdure.components.bundle import Bundle
from perdure.components.task import Dataset
from perdure.core.errors import PerdureError

_ITEMS = 20


@dataclass(frozen=True)
class Cost:
    seconds: float
    """The median over the first items of a split, once the model is warm."""
    gigabytes: float
    """The peak of the process's memory, or of the GPU's if that is higher."""


def measure_cost(bundle: Bundle, dataset: Dataset, split: str, cache: Path) -> Cost:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            return pool.submit(_measure, bundle.folder, dataset, split, cache).result()
        except BrokenProcessPool as error:
            raise PerdureError(
                f"The model in {bundle.folder} was killed while its cost was measured. Check that "
                "this machine has the memory for it."
            ) from error


def _measure(folder: Path, dataset: Dataset, split: str, cache: Path) -> Cost:
    import torch

    process, peak = psutil.Process(), [0]

    # The kernel's own peak would include that of the parent.
    def watch() -> None:
        while True:
            peak[0] = max(peak[0], process.memory_info().rss)
            time.sleep(0.005)

    threading.Thread(target=watch, daemon=True).start()
    bundle, times = Bundle.open(folder), list[float]()
    for work in islice(bundle.task.workload(bundle, dataset, split, cache), _ITEMS):
        if not times:
            work()
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    on_gpu = torch.cuda.max_memory_allocated() if torch.cuda.is_available() else 0
    return Cost(statistics.median(times), max(peak[0], on_gpu) / 2**30)
