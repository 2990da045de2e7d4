import statistics
import time
from contextlib import contextmanager


def median_seconds(work, repeats=9, *, warm=True):
    """The median over some runs, after one that pays for compiling and for cold caches."""
    if warm:
        work()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def timed(work):
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def ratio(name, ours, peer, theirs):
    print(
        f"{name}: {_time(ours)} against {peer}'s {_time(theirs)}, {theirs / ours:.2f} times",
        flush=True,
    )


def _time(seconds):
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms"


@contextmanager
def threads(count):
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
