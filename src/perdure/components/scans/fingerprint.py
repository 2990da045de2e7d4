"""Knowing a scan again under another name, in another format, reordered, cropped or moved."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

_SKETCH = 64
_MIN_SHARED, _MIN_SHARE = 8, 0.9
_SAME_SPREAD = 2e-6

Fingerprint = Sequence[float]
"""The number of points, their three principal spreads, then the least hashes of their positions."""


def fingerprint(points: Float[np.ndarray, "n 3"]) -> Float[np.ndarray, " f"]:
    """Of finite points. Positions count to a tenth of a millimetre, which survives ASCII."""
    axes = np.ascontiguousarray(points.T)
    hashes = np.zeros(len(points), np.uint64)
    for axis in np.rint(axes.clip(-1e12, 1e12) * 1e4).astype(np.int64).view(np.uint64):
        hashes = (hashes ^ axis) * np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(29)
    # 44 bits are exact in a float, and so in any reader of JSON.
    hashes = np.sort(hashes * np.uint64(0xBF58476D1CE4E5B9) >> np.uint64(20))
    least = hashes[np.append(True, hashes[1:] != hashes[:-1])][:_SKETCH]
    spreads = np.sqrt(np.abs(np.linalg.eigvalsh(np.cov(axes, bias=True))))
    return np.concatenate([[len(points)], spreads, least])


def find_copies(known: Sequence[Fingerprint], others: Sequence[Fingerprint]) -> list[list[int]]:
    """For each of `others`, the indices of the known scans that it copies.

    Two scans are copies if nine tenths of the points of either are points of the other, or if
    they have the same count and spreads, as after a rigid motion.
    """
    by_hash, by_count = defaultdict(list), defaultdict(list)
    for index, item in enumerate(known):
        by_count[item[0]].append(index)
        for value in item[4:]:
            by_hash[value].append(index)
    copies = []
    for item in others:
        same = set()
        if rivals := by_count.get(item[0]):
            gaps = np.abs(np.array([known[index][1:4] for index in rivals]) - item[1:4]).max(1)
            same = set(np.compress(gaps <= _SAME_SPREAD * item[3], rivals).tolist())
        shared = Counter(index for value in item[4:] for index in by_hash.get(value, ()))
        for index, count in shared.items():
            # Below the smaller of their last hashes, both sketches are complete.
            limit = min(item[-1], known[index][-1])
            fewer = min(bisect_right(sketch[4:], limit) for sketch in (item, known[index]))
            if count >= max(_MIN_SHARED, _MIN_SHARE * fewer):
                same.add(index)
        copies.append(sorted(same))
    return copies
