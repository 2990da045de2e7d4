"""Progress and notices. Both go to standard error, which leaves standard output to results."""

import os
import sys
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from tqdm import tqdm

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

# Each thread holds a scan in memory, and more than this many mostly wait for the GIL.
_MAX_THREADS = 8


def say(message: str) -> None:
    tqdm.write(message, file=sys.stderr)


def counted(number: int, noun: str) -> str:
    """`1 scan`, or `1,500 scans`."""
    return f"{number:,} {noun}{'s' * (number != 1)}"


def progress_bar(
    description: str, total: int, items: Iterable[_Item] = (), **options: Any
) -> "tqdm[_Item]":
    """A bar that appears once work has taken a second, and redraws rarely in a log file."""
    interval = 0.2 if sys.stderr.isatty() else 15.0
    return tqdm(
        items,
        desc=description,
        total=total,
        delay=1.0,
        mininterval=interval,
        maxinterval=2 * interval,
        dynamic_ncols=True,
        **options,
    )


def map_threads(
    work: Callable[[_Item], _Result], items: Sequence[_Item], description: str
) -> list[_Result]:
    """`work` on every item, in order, on threads and with a progress bar."""
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_THREADS)) as pool:
        return list(progress_bar(description, len(items), pool.map(work, items)))
