"""Hand-made descriptions of voxels and superpoints, for `model.geometry`.

They spare a small network from learning, on little data, what can simply be measured. None
depends on the sign of a normal, which a bare point cloud does not have.
"""

import numpy as np
from jaxtyping import Float, Int

from perdure.core.jit import compiled

_HUES, _GREYS = 12, 4
VOXEL_WIDTH = 7

NORMAL_PRODUCTS = slice(0, 6)
COLOR = slice(6, 9)
HISTOGRAM = slice(9, 9 + _HUES + _GREYS)
SIZES = slice(HISTOGRAM.stop, HISTOGRAM.stop + 6)
SUPERPOINT_WIDTH = SIZES.stop

# Heights and lengths are given in tens of voxels, which keeps them near 1 at any scale.
LENGTH_IN_VOXELS = 10


@compiled
def surface_features(
    points: Float[np.ndarray, "n 3"], normals: Float[np.ndarray, "n 3"], length: float
) -> Float[np.ndarray, "n 7"]:
    """The products of a normal's components (xx, yy, zz, xy, xz, yz), and the height."""
    features = np.empty((len(points), VOXEL_WIDTH), np.float32)
    for row in range(len(points)):
        x, y, z = normals[row, 0], normals[row, 1], normals[row, 2]
        features[row, 0], features[row, 1], features[row, 2] = x * x, y * y, z * z
        features[row, 3], features[row, 4], features[row, 5] = x * y, x * z, y * z
        features[row, 6] = points[row, 2] / length
    return features


@compiled
def color_histograms(
    colors: Float[np.ndarray, "n 3"], groups: Int[np.ndarray, " n"], count: int
) -> Float[np.ndarray, "count 16"]:
    """Soft counts of each group's hues and, for what has little colour, of its grey levels."""
    bins = np.zeros((count, _HUES + _GREYS), np.float32)
    for row in range(len(colors)):
        red, green, blue = colors[row, 0], colors[row, 1], colors[row, 2]
        high = max(red, green, blue)
        chroma = high - min(red, green, blue) + 1e-6
        if high == red:
            sixths = (green - blue) / chroma + 6
        elif high == green:
            sixths = (blue - red) / chroma + 2
        else:
            sixths = (red - green) / chroma + 4
        vivid = min(2.5 * chroma / (high + 0.2), 1.0)
        hue, grey = sixths * _HUES / 6, min(max(high, 0.0), 0.999) * (_GREYS - 1)
        hue_bin, grey_bin = int(hue), int(grey)
        tally = bins[groups[row]]
        tally[hue_bin % _HUES] += vivid * (1 - hue + hue_bin)
        tally[(hue_bin + 1) % _HUES] += vivid * (hue - hue_bin)
        tally[_HUES + grey_bin] += (1 - vivid) * (1 - grey + grey_bin)
        tally[_HUES + grey_bin + 1] += (1 - vivid) * (grey - grey_bin)
    return bins


@compiled
def superpoint_shapes(
    points: Float[np.ndarray, "n 3"],
    groups: Int[np.ndarray, " n"],
    centres: Float[np.ndarray, "s 3"],
    length: float,
) -> tuple[Float[np.ndarray, "s 6"], Float[np.ndarray, "s 9"]]:
    """Lowest, mean and highest z, level and upright spread, and log count; and the covariance."""
    sizes = np.zeros((len(centres), 6), np.float32)
    covariances = np.zeros((len(centres), 9), np.float32)
    for group in range(len(centres)):
        sizes[group, 0] = sizes[group, 1] = sizes[group, 2] = centres[group, 2] / length
    for row in range(len(points)):
        group = groups[row]
        sizes[group, 0] = min(sizes[group, 0], points[row, 2] / length)
        sizes[group, 2] = max(sizes[group, 2], points[row, 2] / length)
        sizes[group, 5] += 1
        for a in range(3):
            for b in range(3):
                covariances[group, 3 * a + b] += (points[row, a] - centres[group, a]) * (
                    points[row, b] - centres[group, b]
                )
    for group in range(len(centres)):
        for entry in range(9):
            covariances[group, entry] /= sizes[group, 5] * length**2
        sizes[group, 3] = 4 * np.sqrt(covariances[group, 0] + covariances[group, 4])
        sizes[group, 4] = 4 * np.sqrt(covariances[group, 8])
        sizes[group, 5] = np.log(sizes[group, 5]) / 2 - 2
    return sizes, covariances
