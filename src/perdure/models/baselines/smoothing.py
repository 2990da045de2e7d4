"""Baselines that make a track out of boxes or masks that were found frame by frame."""

import numpy as np

from perdure.core.boxes import Corners, corners_of, fit_upright, halves_of, relabelled

_POINTS_KEPT = 4000
_MIN_POINTS = 6


class Kalman:
    """A Kalman filter on a box in the world, in the manner of Kinematic3D.

    Furniture has no velocity, so the state is the box alone. The detector's own uncertainty is the
    noise of each measurement.
    """

    def __init__(self, noise: float) -> None:
        self._drift, self._variance = noise**2, np.inf
        self._state: Corners | None = None

    def update(self, box: Corners, spread: float) -> Corners:
        if self._state is None:
            self._state, self._variance = box, spread**2
        else:
            prior = self._variance + self._drift
            gain = prior / (prior + spread**2)
            self._variance = (1 - gain) * prior
            old, new = halves_of(self._state), halves_of(relabelled(box, self._state))
            left, _, right = np.linalg.svd(old + gain * (new - old))
            sizes = (1 - gain) * np.linalg.norm(old, axis=1) + gain * np.linalg.norm(new, axis=1)
            centre = (1 - gain) * self._state.mean(0) + gain * box.mean(0)
            self._state = corners_of(centre, left @ right * sizes[:, None])
        return self._state


class Lifted:
    """An upright box around all the points that an object's masks gave, as in ConceptGraphs."""

    def __init__(self) -> None:
        self._points, self._up = np.zeros((0, 3)), np.zeros(3)

    def update(self, points: np.ndarray, up: np.ndarray) -> Corners | None:
        self._points, self._up = np.vstack([self._points, points])[-_POINTS_KEPT:], self._up + up
        return (
            fit_upright(self._points, self._up, 0.02) if len(self._points) >= _MIN_POINTS else None
        )
