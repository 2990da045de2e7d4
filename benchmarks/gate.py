"""How often the gate promotes, in simulation, by the challenger's true gain."""

import numpy as np
from scipy.special import expit

from perdure.components.gate import judge
from perdure.components.segmentation.settings import SegmentationGate
from perdure.core.records import Change
from perdure.metrics import Overlaps, TemporalScores, summarize

CLASSES = {label: f"class {label}" for label in range(1, 5)}
POLICY = SegmentationGate(draws=500)


def simulate(rng, scenes, skills):
    """Scores of models on the same new scenes.

    A mask's IoU rises with the model's skill, and varies with the scene and the object, both in
    ways that the models share and in ways of their own. Confidence follows IoU loosely.
    """
    tables = [[] for _ in skills]
    for scene in range(scenes):
        count = rng.integers(4, 13)
        labels = rng.choice(list(CLASSES), count, p=[0.5, 0.25, 0.15, 0.1])
        changes = rng.choice([Change.STATIC, Change.RIGID], count, p=[0.7, 0.3])
        ease, sizes = 1 + rng.normal(0, 0.6) + rng.normal(0, 0.8, count), np.full((count, 2), 1000)
        for own, skill in zip(tables, skills, strict=True):
            iou = expit(ease + skill + rng.normal(0, 0.3) + rng.normal(0, 0.6, count))
            found = (sizes * iou[:, None]).astype(int)
            shared = np.eye(count, dtype=int)[..., None] * found[:, None]
            scores, none = iou + rng.normal(0, 0.15, count), np.full(count, -1)
            predicted, true = (found, labels, scores), (sizes, labels, changes, none)
            own.append(Overlaps(f"{scene:04}", shared, *predicted, *true, np.zeros(0), True))
    return [TemporalScores(own, CLASSES) for own in tables]


def promoted(rng, scenes, skill, repeats):
    pairs = (simulate(rng, scenes, [skill, 0]) for _ in range(repeats))
    return np.mean([all(check.passed for check in judge(POLICY, *pair, {})) for pair in pairs])


def main():
    rng, skills = np.random.default_rng(0), [0, 0.1, 0.25, 0.5, 1]
    true = [summarize(scores, draws=0)["t_map"] for scores in simulate(rng, 4000, skills)]
    print(f"The champion's t-mAP is {true[0]:.2f}")
    print("| scenes |", " | ".join(f"{value - true[0]:+.2f}" for value in true), "|")
    for scenes in (3, 5, 10, 20, 47):
        rates = [promoted(rng, scenes, skill, 200 if skill else 1500) for skill in skills]
        print(f"| {scenes} |", " | ".join(f"{rate:.1%}" for rate in rates), "|", flush=True)
