"""Over-segmentation of a surface graph, by Felzenszwalb and Huttenlocher's algorithm."""

import numpy as np
from jaxtyping import Float, Int

from perdure.core.jit import compiled


@compiled
def edge_weights(
    points: Float[np.ndarray, "n 3"],
    normals: Float[np.ndarray, "n 3"],
    colors: Float[np.ndarray, "n 3"],
    edges: Int[np.ndarray, "e 2"],
    oriented: bool,
    color_weight: float,
) -> Float[np.ndarray, " e"]:
    """How unlike the two ends of each edge are: one minus the cosine of their normals.

    With oriented normals the weight of a convex edge is squared, as in ScanNet's segmentator,
    because objects tend to meet at concave ones. The distance in RGB is added on top.
    """
    weights = np.empty(len(edges), np.float32)
    for edge in range(len(edges)):
        a, b = edges[edge, 0], edges[edge, 1]
        cosine = bend = color = 0.0
        for axis in range(3):
            cosine += normals[a, axis] * normals[b, axis]
            bend += (normals[b, axis] - normals[a, axis]) * (points[b, axis] - points[a, axis])
            color += (colors[a, axis] - colors[b, axis]) ** 2
        weight = 1 - (cosine if oriented else abs(cosine))
        if oriented and bend > 0:
            weight *= weight
        weights[edge] = weight + color_weight * np.sqrt(color)
    return weights


def segment_graph(
    points: Float[np.ndarray, "n 3"],
    edges: Int[np.ndarray, "e 2"],
    weights: Float[np.ndarray, " e"],
    *,
    threshold: float,
    min_size: int,
    max_extent: float,
) -> Int[np.ndarray, " n"]:
    """A segment for each point, numbered from 0.

    Segments grow along the lightest edges up to a box of side `max_extent`. Then each one of
    under `min_size` points joins a neighbour, whatever the extent.
    """
    # Sorting weight and index as one integer is stable and several times faster than argsort.
    ranked = np.maximum(weights, 0).view(np.int32).astype(np.int64) << 32 | np.arange(len(edges))
    order = np.sort(ranked) & 0xFFFFFFFF
    roots = _merge(points, edges.take(order, 0), weights[order], threshold, min_size, max_extent)
    return np.asarray((np.cumsum(roots == np.arange(len(roots))) - 1)[roots])


@compiled
def _root(parents: np.ndarray, node: int) -> int:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@compiled
def _merge(
    points: np.ndarray,
    edges: np.ndarray,
    weights: np.ndarray,
    threshold: float,
    min_size: int,
    max_extent: float,
) -> np.ndarray:
    parents = np.arange(len(points))
    sizes = np.ones(len(points), np.int64)
    limits = np.full(len(points), threshold)
    low, high = points.copy(), points.copy()
    for absorbing in range(2):
        for edge in range(len(edges)):
            a, b = _root(parents, edges[edge, 0]), _root(parents, edges[edge, 1])
            if a == b:
                continue
            if absorbing:
                joins = min(sizes[a], sizes[b]) < min_size
            else:
                joins = weights[edge] <= min(limits[a], limits[b])
                for axis in range(3):
                    extent = max(high[a, axis], high[b, axis]) - min(low[a, axis], low[b, axis])
                    joins &= extent <= max_extent
            if joins:
                parents[b] = a
                sizes[a] += sizes[b]
                limits[a] = weights[edge] + threshold / sizes[a]
                for axis in range(3):
                    low[a, axis] = min(low[a, axis], low[b, axis])
                    high[a, axis] = max(high[a, axis], high[b, axis])
    for node in range(len(points)):
        parents[node] = _root(parents, node)
    return parents
