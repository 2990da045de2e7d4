import statistics
import time


def median_seconds(work, repeats=9):
    """The median over some runs, after one that pays for compiling and for cold caches."""
    work()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)
