"""Whether data has drifted from what a model was trained on."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from perdure.core.progress import counted

_FALSE_ALARMS = 0.01
_MIN_SCENES = 3


def _by_scene(fingerprints: Sequence[Any], names: Sequence[str]) -> np.ndarray:
    """Each scene's mean of each measure. A scene's scans are not independent."""
    rows = defaultdict(list)
    for item in fingerprints:
        rows[item["scene"]].append([item["profile"].get(name, 0.0) for name in names])
    return np.array([np.mean(own, 0) for own in rows.values()])


def _compare(reference: Sequence[Any], current: Sequence[Any]) -> dict[str, Any]:
    """A measure drifted if its mean moved by over a standard deviation, beyond chance."""
    from scipy.special import stdtrit

    names = sorted({name for item in (*reference, *current) for name in item["profile"]})
    old, new = _by_scene(reference, names), _by_scene(current, names)
    squares = len(old) * old.var(0) + len(new) * new.var(0)
    freedom = len(old) + len(new) - 2
    # The floor keeps rounding from standing out in a measure that never varies.
    spread = np.maximum(np.sqrt(squares / freedom), 0.01 * np.abs(old.mean(0)) + 1e-9)
    critical = stdtrit(freedom, 1 - _FALSE_ALARMS / (2 * len(names)))
    limit = spread * max(critical * np.sqrt(1 / len(old) + 1 / len(new)), 1)
    drifted = np.abs(new.mean(0) - old.mean(0)) > limit
    measures = {
        name: {"trained_on": before, "now": after, "drifted": flag}
        for name, before, after, flag in zip(
            names, old.mean(0).tolist(), new.mean(0).tolist(), drifted.tolist(), strict=True
        )
    }
    return {"scenes": len(new), "drifted": bool(drifted.any()), "measures": measures}


def find_drift(trained_on: Sequence[Any], splits: Mapping[str, Sequence[Any]]) -> dict[str, Any]:
    """For each split, how what the model was not trained on differs from what it was."""
    trained_on = [item for item in trained_on if "profile" in item]
    if len({item["scene"] for item in trained_on}) < _MIN_SCENES:
        return {}
    known = {item["digest"] for item in trained_on}
    unseen = {
        split: [item for item in items if item["digest"] not in known]
        for split, items in splits.items()
    }
    return {split: _compare(trained_on, items) for split, items in unseen.items() if items}


def describe(drift: Mapping[str, Any]) -> list[str]:
    lines = []
    for split, found in drift.items():
        moved = [
            f"{name} {measure['trained_on']:.3g} -> {measure['now']:.3g}"
            for name, measure in found["measures"].items()
            if measure["drifted"]
        ]
        verdict = f"drifted: {', '.join(moved)}" if moved else "no drift"
        scenes = counted(found["scenes"], f"{split} scene")
        lines.append(f"{scenes} new to the champion: {verdict}")
    return lines
