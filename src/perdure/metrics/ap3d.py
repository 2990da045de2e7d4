"""AP3D, F1 and jitter with their breakdowns. docs/detection-metrics.md states the rules."""

import base64
import zlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from perdure.core.jit import compiled, inlined
from perdure.metrics.bootstrap import Curve, Key
from perdure.metrics.detections import FALSE, RANGES, THRESHOLDS, TRUE, Boxes, Frames, match_boxes
from perdure.metrics.jitter import COLUMNS, follow_objects
from perdure.metrics.precision import curve_of, mean_of_present, ratio

_RECALLS, _DRAWS = 101, 256
_LEVELS = {"15": 2, "25": 4, "50": 9}


@dataclass(frozen=True)
class DetectionScores:
    """The metrics of a set of frames, under any weighting of their scenes."""

    scenes: list[str]
    classes: Mapping[int, str]
    seen: Collection[int] | None
    """The classes that the model was trained on, if that is known."""
    found: Int[np.ndarray, "k 2"]
    """The label and the scene of each detection, by label and then descending score."""
    outcomes: Int[np.ndarray, "ranges thresholds k"]
    required: Int[np.ndarray, "g 3"]
    """The label, the scene and the range of each true box, once for each range that it is in."""
    objects: Float[np.ndarray, "o columns"]
    """As from `follow_objects`, with the scene in place of the frame."""

    @classmethod
    def of(
        cls,
        frames: Frames,
        classes: Mapping[int, str],
        truth: Boxes,
        ignored: np.ndarray,
        found: Boxes,
        scores: np.ndarray,
        seen: Collection[int] | None = None,
    ) -> "DetectionScores":
        scenes, scene_of = np.unique(frames.scenes, return_inverse=True)
        matches = match_boxes(frames, truth, ignored, found, scores)
        ranges, boxes = matches.required.nonzero()
        objects = follow_objects(frames, truth, found, matches)
        objects[:, 0] = scene_of[objects[:, 0].astype(int)]
        return cls(
            scenes.tolist(),
            classes,
            seen,
            np.stack([found.labels, scene_of[found.frames]], 1)[matches.kept],
            matches.outcomes,
            np.stack([truth.labels[boxes], scene_of[truth.frames[boxes]], ranges], 1),
            objects,
        )

    def measure(
        self, weights: Float[np.ndarray, "scenes draws"]
    ) -> dict[Key, Float[np.ndarray, " draws"]]:
        # For each class, range and threshold: AP, true and false detections, and true boxes.
        curves = np.zeros((len(self.classes), len(RANGES), len(THRESHOLDS), 4, weights.shape[1]))
        curves[:, :, :, 0] = np.nan
        for own, label in zip(curves, self.classes, strict=True):
            rows = slice(*np.searchsorted(self.found[:, 0], [label, label + 1]))
            boxes, scenes = self.required[self.required[:, 0] == label], self.found[rows, 1].copy()
            for part in np.unique(np.append(boxes[:, 2], 0)):
                outcomes = np.ascontiguousarray(self.outcomes[part, :, rows])
                own[part] = _curves(outcomes, scenes, boxes[boxes[:, 2] == part, 1], weights)
        precision, hits, misses, boxes = np.moveaxis(curves, 3, 0)
        overall = mean_of_present(precision)
        values: dict[Key, np.ndarray] = {("ap3d",): overall[0].mean(0)}
        values |= {(f"ap3d_{name}",): overall[0, level] for name, level in _LEVELS.items()}
        values |= {(f"ap3d_{n}",): overall[i].mean(0) for i, n in enumerate(RANGES) if i}
        values["ar3d",] = mean_of_present(ratio(hits[:, 0], boxes[:, 0])).mean(0)
        for name in ("25", "50"):
            found, false, true = (v[:, 0, _LEVELS[name]].sum(0) for v in (hits, misses, boxes))
            values[f"f1_{name}",] = ratio(2 * found, (found + false + true) * (true > 0))
        by_class, known = (
            precision[:, 0].mean(1),
            np.isin(list(self.classes), list(self.seen or ())),
        )
        values["ap3d_seen",] = mean_of_present(by_class[known])
        values["ap3d_unseen",] = mean_of_present(by_class[~known & (self.seen is not None)])
        for name, own in zip(self.classes.values(), by_class, strict=True):
            values["by_class", name, "ap3d"] = own
        return values | self._steadiness(weights)

    def _steadiness(self, weights: np.ndarray) -> dict[Key, np.ndarray]:
        column = dict(zip(COLUMNS, self.objects.T, strict=True))

        def total(values: np.ndarray) -> np.ndarray:
            return np.asarray(
                np.bincount(column["frame"].astype(int), values, len(weights)) @ weights
            )

        count, constant = total(np.ones(len(self.objects))), column["constant"]
        values: dict[Key, np.ndarray] = {(n,): ratio(total(column[n]), count) for n in COLUMNS[1:5]}
        for name in ("var_v", "var_c"):
            values[f"{name}_constant",] = ratio(total(column[name] * constant), total(constant))
        values["id_switches",] = np.where(count > 0, total(column["switches"]), np.nan)
        return values

    def slices(self) -> dict[Key, int]:
        labels = self.required[self.required[:, 2] == 0, 0]
        return {
            ("by_class", n, "ap3d"): int((labels == key).sum()) for key, n in self.classes.items()
        }

    def curves(self) -> dict[str, Curve]:
        outcomes, sizes = self.outcomes[0, _LEVELS["25"]], self.slices().values()
        return {
            f"{name}, at IoU 0.25": curve_of(
                outcomes[(self.found[:, 0] == key) & (outcomes <= TRUE)] == TRUE, size
            )
            for (key, name), size in zip(self.classes.items(), sizes, strict=True)
            if size
        }

    def to_json(self) -> dict[str, Any]:
        return {
            "scenes": self.scenes,
            "classes": list(self.classes.items()),
            "seen": None if self.seen is None else sorted(self.seen),
            "found": self.found.ravel().tolist(),
            "outcomes": base64.b64encode(zlib.compress(self.outcomes.tobytes())).decode(),
            "required": self.required.ravel().tolist(),
            "objects": np.nan_to_num(self.objects, nan=-1).ravel().tolist(),
        }

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> "DetectionScores":
        found = np.array(document["found"], int).reshape(-1, 2)
        outcomes = np.frombuffer(zlib.decompress(base64.b64decode(document["outcomes"])), np.uint8)
        objects = np.array(document["objects"], float).reshape(-1, len(COLUMNS))
        return cls(
            document["scenes"],
            dict(document["classes"]),
            document["seen"],
            found,
            outcomes.reshape(len(RANGES), len(THRESHOLDS), len(found)).copy(),
            np.array(document["required"], int).reshape(-1, 3),
            np.where(objects < 0, np.nan, objects),
        )


@compiled
def _curves(
    outcomes: np.ndarray, scenes: np.ndarray, true: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """For each threshold and draw: AP, true and false detections, and true boxes."""
    result = np.empty((len(outcomes), 4, weights.shape[1]))
    # A few draws at a time, so that their weights and sums stay in cache.
    for first in range(0, weights.shape[1], _DRAWS):
        own = np.ascontiguousarray(weights[:, first : first + _DRAWS])
        boxes = _weighed(true, own)
        for level in range(len(outcomes)):
            hits = _weighed(scenes[outcomes[level] == TRUE], own)
            misses = _weighed(scenes[outcomes[level] == FALSE], own)
            part = result[level, :, first : first + _DRAWS]
            part[1], part[2], part[3] = hits, misses, boxes
            part[0] = _average_precision(outcomes[level], scenes, own, hits, misses, boxes)
    return result


@compiled
def _weighed(scenes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    counts, total = np.bincount(scenes), np.zeros(weights.shape[1])
    for scene in np.flatnonzero(counts):
        count, weight = counts[scene], weights[scene]
        for draw in range(len(total)):
            total[draw] += count * weight[draw]
    return total


@compiled
def _average_precision(
    outcomes: np.ndarray,
    scenes: np.ndarray,
    weights: np.ndarray,
    hits: np.ndarray,
    misses: np.ndarray,
    boxes: np.ndarray,
) -> np.ndarray:
    """Walk the curve back from its end, where the best precision so far is the one to use."""
    draws = len(hits)
    best, area = np.zeros(draws), np.zeros(draws)
    reached = np.array([_reached(hits[draw], boxes[draw]) for draw in range(draws)])
    for row in range(len(scenes) - 1, -1, -1):
        scene = scenes[row]
        if outcomes[row] == FALSE:
            for draw in range(draws):
                misses[draw] -= weights[scene, draw]
        elif outcomes[row] == TRUE:
            for draw in range(draws):
                best[draw] = max(best[draw], hits[draw] / max(hits[draw] + misses[draw], 1e-300))
                hits[draw] -= weights[scene, draw]
            for draw in range(draws):
                before = _reached(hits[draw], boxes[draw])
                area[draw] += (reached[draw] - before) * best[draw]
                reached[draw] = before
    return np.where(boxes > 0, (area + best) / _RECALLS, np.nan)


@inlined
def _reached(hits: float, boxes: float) -> float:
    """How many of the sampled recalls are at most this one. Omni3D's are multiples of 0.01."""
    recall = hits / max(boxes, 1e-300)
    nearest: float = np.floor(recall * 100 + 0.5)
    return nearest + (nearest * 0.01 <= recall)
