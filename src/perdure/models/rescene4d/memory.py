"""The object memory, which carries identities through any number of scans.

It holds a few descriptors of each object ever seen, and the last scan. So adding a scan costs the
same however many came before, and an object that left can be known when it comes back.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from jaxtyping import Float, Int
from scipy.optimize import linear_sum_assignment
from scipy.special import log_softmax

from perdure.core.records import Cloud
from perdure.models.rescene4d.views import View

KEPT_VIEWS = 4


@dataclass(frozen=True)
class Memory:
    """The `e` objects seen so far. An object's id is its row plus one."""

    last: Cloud
    """The latest scan, whose owners are the ids of its objects."""
    descriptors: Float[np.ndarray, "e kept d"]
    """Newest first. Until an object has been seen that often, its first view is repeated."""
    classes: Float[np.ndarray, "e c"]
    """Class probabilities times area, summed over views."""
    areas: Float[np.ndarray, " e"]
    quality: Float[np.ndarray, " e"]
    """That of its worst view."""
    identity: Float[np.ndarray, " e"]
    """The log-probability of all the choices made about it."""

    @classmethod
    def of(cls, cloud: Cloud, view: View) -> Self:
        """The memory of a first scan."""
        return cls(
            replace(cloud, owners=(np.arange(len(view.areas)) + 1) @ view.parts),
            np.repeat(view.descriptors[:, None], KEPT_VIEWS, 1),
            view.classes * view.areas[:, None],
            view.areas,
            view.quality,
            np.zeros(len(view.areas)),
        )

    @property
    def labels(self) -> Int[np.ndarray, " e"]:
        return np.asarray(self.classes.argmax(1))

    @property
    def scores(self) -> Float[np.ndarray, " e"]:
        """How likely the object is right in every scan."""
        return np.asarray(
            self.classes.max(1) / self.areas * self.quality * np.exp(self.identity / 2)
        )

    def last_parts(self) -> np.ndarray:
        """Each object's superpoints in the last scan."""
        return np.asarray(self.last.owners == np.arange(len(self.areas))[:, None] + 1)

    def extended(self, cloud: Cloud, view: View, odds: Float[np.ndarray, "e n"]) -> "Memory":
        """With one more scan. `odds` are the log-odds of each pairing against having no partner."""
        old, new = linear_sum_assignment(np.maximum(odds, 0), maximize=True)
        old, new = old[odds[old, new] > 0], new[odds[old, new] > 0]
        by_object = log_softmax(np.pad(odds, ((0, 0), (0, 1))), 1)
        by_segment = log_softmax(np.pad(odds, ((0, 1), (0, 0))), 0)
        seen, fresh = Memory.of(cloud, view), np.setdiff1d(np.arange(len(view.areas)), new)
        ids = np.zeros(len(view.areas), np.int64)
        ids[new], ids[fresh] = old + 1, len(self.areas) + 1 + np.arange(len(fresh))

        choices = by_object[:, -1].copy()
        choices[old] = (by_object[old, new] + by_segment[old, new]) / 2
        result = Memory(
            replace(cloud, owners=ids @ view.parts),
            np.concatenate([self.descriptors, seen.descriptors[fresh]]),
            np.concatenate([self.classes, seen.classes[fresh]]),
            np.concatenate([self.areas, seen.areas[fresh]]),
            np.concatenate([self.quality, seen.quality[fresh]]),
            np.concatenate([self.identity + choices, by_segment[-1, fresh]]),
        )
        result.descriptors[old, 1:] = self.descriptors[old, :-1]
        result.descriptors[old, 0] = view.descriptors[new]
        result.classes[old] += seen.classes[new]
        result.areas[old] += seen.areas[new]
        result.quality[old] = np.minimum(self.quality[old], seen.quality[new])
        return result
