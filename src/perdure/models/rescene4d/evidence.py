"""Log-odds that a remembered object is a new segment, for methods that do not learn them."""

import numpy as np
from jaxtyping import Bool, Float

from perdure.models.rescene4d.memory import Memory
from perdure.models.rescene4d.views import View

NEVER = -30.0
_MIN_IOU = 0.2


def by_overlap(
    objects: Bool[np.ndarray, "e s"], segments: Bool[np.ndarray, "n s"], superpoints: np.ndarray
) -> Float[np.ndarray, "e n"]:
    """From the IoU of two sets of masks over one scan."""
    sizes = np.bincount(superpoints, minlength=objects.shape[1]).astype(np.float32)
    shared = objects * sizes @ segments.T
    iou = shared / np.maximum((objects @ sizes)[:, None] + segments @ sizes - shared, 1)
    return np.asarray(20 * (iou - _MIN_IOU))


def by_appearance(memory: Memory, view: View, threshold: float) -> Float[np.ndarray, "e n"]:
    """From the cosine of mean features, within a class."""
    old, new = memory.descriptors.mean(1), view.descriptors
    lengths = np.linalg.norm(old, axis=1)[:, None] * np.linalg.norm(new, axis=1)
    odds = 40 * (old @ new.T / np.maximum(lengths, 1e-12) - threshold)
    return np.where(memory.labels[:, None] == view.classes.argmax(1), odds, NEVER)
