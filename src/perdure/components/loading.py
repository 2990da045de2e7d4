"""Getting batches to the training loop before it needs them."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from lightning_utilities import apply_to_collection
from torch.utils.data import DataLoader, Dataset


class _Pinnable:
    """torch pins the tensors in lists and dictionaries, but not those in dataclasses."""

    def __init__(self, batch: Any) -> None:
        self.batch = batch

    def pin_memory(self) -> Any:
        return apply_to_collection(self.batch, torch.Tensor, torch.Tensor.pin_memory)


class _Ahead:
    """A thread makes the next batch while this one is used."""

    def __init__(self, loader: DataLoader[Any]) -> None:
        self._loader = loader

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Any]:
        batches = iter(self._loader)
        with ThreadPoolExecutor(1) as thread:
            coming = thread.submit(next, batches, None)
            while (batch := coming.result()) is not None:
                coming = thread.submit(next, batches, None)
                yield batch


def load(
    batches: Dataset[Any], numbers: Sequence[int], workers: int, *, pinned: bool
) -> Iterable[Any]:
    loader = DataLoader(
        batches,
        batch_size=None,
        sampler=numbers,
        num_workers=workers,
        multiprocessing_context="spawn" if workers else None,
        collate_fn=_Pinnable if pinned else None,
        pin_memory=pinned,
        generator=torch.Generator(),
    )
    return loader if workers else _Ahead(loader)
