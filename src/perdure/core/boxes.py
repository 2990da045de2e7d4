"""3D boxes and pinhole cameras, in Omni3D's conventions: x right, y down, z forward.

A box is its eight corners. Its own x spans its length, y its height and z its width.
"""

import itertools

import numpy as np
from jaxtyping import Bool, Float

SIGNS = np.array(
    [[x, y, z] for z in (-1, 1) for x, y in ((-1, -1), (1, -1), (1, 1), (-1, 1))], float
)
EDGES = np.array([p for p in itertools.combinations(range(8), 2) if SIGNS[p[0]] @ SIGNS[p[1]] == 1])
NEAR = 0.05
"""The depth at which a box is cut before it is projected."""

Corners = Float[np.ndarray, "... 8 3"]


def corners_of(
    centres: Float[np.ndarray, "... 3"], halves: Float[np.ndarray, "... 3 3"]
) -> Corners:
    """`halves` has a row for each of a box's own axes, from its centre to a face."""
    return np.asarray(centres[..., None, :] + SIGNS @ halves)


def halves_of(corners: Corners) -> Float[np.ndarray, "... 3 3"]:
    return np.asarray(SIGNS.T @ (corners - corners[..., :1, :]) / 8)


def is_box(corners: Corners) -> Bool[np.ndarray, "..."]:
    """Whether the faces are flat and in Omni3D's order, allowing for rounding to 32 bits."""
    halves = halves_of(corners)
    error = np.abs(corners_of(corners.mean(-2), halves) - corners).max((-1, -2))
    slack = 2e-3 * np.abs(halves).max((-1, -2)) + 2.0**-22 * np.abs(corners).max((-1, -2))
    return np.asarray(error <= slack)


def moved(pose: Float[np.ndarray, "... 4 4"], points: np.ndarray) -> np.ndarray:
    """Points `[..., n, 3]` under a pose for each set of them."""
    return np.asarray(points @ np.swapaxes(pose[..., :3, :3], -1, -2) + pose[..., None, :3, 3])


def project(intrinsics: Float[np.ndarray, "3 3"], points: np.ndarray) -> np.ndarray:
    return np.asarray(points[..., :2] / points[..., 2:] @ intrinsics[:2, :2].T + intrinsics[:2, 2])


def rays(
    intrinsics: Float[np.ndarray, "3 3"], width: int, height: int
) -> Float[np.ndarray, "h w 3"]:
    """Through each pixel's centre, with z = 1. A pixel's corner has whole coordinates."""
    u, v = np.meshgrid(np.arange(width) + 0.5, np.arange(height) + 0.5)
    return np.asarray(np.stack([u, v, np.ones_like(u)], -1) @ np.linalg.inv(intrinsics).T)


def visible_edges(corners: Corners) -> Float[np.ndarray, "... 12 2 3"]:
    """The parts of the edges that lie in front of the camera, or NaN."""
    ends = corners[..., EDGES, :]
    others = ends[..., ::-1, :]
    with np.errstate(invalid="ignore", divide="ignore"):
        cut = ends + (NEAR - ends[..., 2:]) / (others - ends)[..., 2:] * (others - ends)
    return np.where(ends[..., 2:] >= NEAR, ends, np.where(others[..., 2:] >= NEAR, cut, np.nan))


def outline(intrinsics: Float[np.ndarray, "3 3"], corners: Corners) -> Float[np.ndarray, "... 4"]:
    """The rectangle x1, y1, x2, y2 around each projected box, or NaN if it is behind."""
    points = project(intrinsics, visible_edges(corners)).reshape(*corners.shape[:-2], 24, 2)
    return np.concatenate([np.fmin.reduce(points, -2), np.fmax.reduce(points, -2)], -1)


def area(rectangles: Float[np.ndarray, "... 4"]) -> Float[np.ndarray, "..."]:
    return np.asarray(np.maximum(rectangles[..., 2:] - rectangles[..., :2], 0).prod(-1))


def shared_area(a: Float[np.ndarray, "... 4"], b: Float[np.ndarray, "... 4"]) -> np.ndarray:
    low, high = np.maximum(a[..., :2], b[..., :2]), np.minimum(a[..., 2:], b[..., 2:])
    return area(np.concatenate([low, high], -1))


def rectangle_iou(
    a: Float[np.ndarray, "n 4"], b: Float[np.ndarray, "m 4"]
) -> Float[np.ndarray, "n m"]:
    shared = shared_area(a[:, None], b[None])
    return np.asarray(shared / np.maximum(area(a)[:, None] + area(b) - shared, 1e-12))


def _symmetries() -> np.ndarray:
    turns = [
        np.eye(3)[list(order)] * signs
        for order in itertools.permutations(range(3))
        for signs in itertools.product((1, -1), repeat=3)
    ]
    return np.array([(SIGNS @ turn @ SIGNS.T).argmax(1) for turn in turns])


RELABELLINGS = _symmetries()
"""The 48 orders in which one box's corners can be given."""


def relabelled(corners: Corners, like: Corners) -> Corners:
    """The same boxes, with each one's corners in the order that is closest to another's."""
    own, other = (c - c.mean(-2, keepdims=True) for c in (corners, like))
    agreement = (other @ np.swapaxes(own, -1, -2))[..., np.arange(8), RELABELLINGS].sum(-1)
    return np.take_along_axis(corners, RELABELLINGS[agreement.argmax(-1)][..., None], -2)


def fit_upright(points: Float[np.ndarray, "n 3"], up: np.ndarray, trim: float = 0.0) -> Corners:
    """The box of least footprint around points, to 3 degrees, less a share at each side."""
    down = -up / np.linalg.norm(up)
    first = np.cross(down, np.eye(3)[np.abs(down).argmin()])
    first /= np.linalg.norm(first)
    angles = np.radians(np.arange(0, 180, 3))[:, None]
    sides = np.cos(angles) * first + np.sin(angles) * np.cross(first, down)
    directions = np.vstack([sides, down])
    low, high = np.quantile(directions @ points.T, [trim, 1 - trim], axis=1)
    best = int(((high - low)[:30] * (high - low)[30:60]).argmin())
    rows = [best, 60, best + 30]
    sizes = np.maximum((high - low)[rows], 0.01)
    return corners_of(
        (low + high)[rows] / 2 @ directions[rows], directions[rows] * sizes[:, None] / 2
    )
