"""The gate on accuracy and jitter together, with simulated detectors."""

import numpy as np
import pytest

from perdure.components.detection.settings import DetectionGate
from perdure.components.gate import judge
from perdure.metrics import DetectionScores
from perdure.metrics.detections import Boxes, Frames
from tests.metrics.boxes_reference import UNIT

CLIPS, LENGTH, OBJECTS = 30, 6, 4


def scores(bias=0.2, jitter=0.08, share=1.0, frozen=False, length=LENGTH):
    """Each object's box is off by a lasting error, and by another in each frame."""
    rng, shape = np.random.default_rng(0), (CLIPS, length, OBJECTS)
    clips, times, ids = np.indices(shape).reshape(3, -1)
    # The true boxes grow, which a frozen one misses.
    true = UNIT * (0.7 + 0.1 * times)[:, None, None] + np.outer(ids + 1, [3, 0, 1])[:, None]
    errors = bias * rng.normal(size=(CLIPS, 1, OBJECTS, 3)) + jitter * rng.normal(size=(*shape, 3))
    found = (true + errors.reshape(-1, 1, 3)).reshape(*shape, 8, 3)
    found = (found[:, [0] * length] if frozen else found).reshape(-1, 8, 3)
    kept, confidence = rng.random((CLIPS, OBJECTS))[clips, ids] < share, rng.random(len(ids))

    def records(corners, rows):
        columns = (
            clips * length + times,
            0 * ids,
            corners,
            ids,
            corners[..., 2].mean(1),
            corners[:, 0],
        )
        return Boxes(*(column[rows] for column in columns))

    of_frames = np.repeat(np.arange(CLIPS), length)
    frames = Frames(
        list(map(str, of_frames)),
        of_frames,
        np.tile(np.eye(4), (len(of_frames), 1, 1)),
        of_frames < 0,
    )
    return DetectionScores.of(
        frames, {0: "box"}, records(true, ids >= 0), ids < 0, records(found, kept), confidence[kept]
    )


@pytest.mark.parametrize(
    ("challenger", "failed"),
    [
        ({"bias": 0.1}, set()),
        ({"jitter": 0.02}, set()),
        ({}, {"better"}),
        ({"bias": 0, "jitter": 0.14}, {"steady"}),
        ({"frozen": True}, {"held"}),
        ({"jitter": 0.02, "share": 0.8}, {"held"}),
    ],
    ids=["more accurate", "steadier", "the same", "shakier", "frozen", "detects less"],
)
def test_a_win_on_one_may_not_cost_the_other(challenger, failed):
    checks = judge(DetectionGate(draws=300), scores(**challenger), scores(), {})
    assert {check.name for check in checks if not check.passed} - {"no_regression"} == failed


def test_single_frames_are_judged_on_accuracy_alone():
    checks = judge(DetectionGate(draws=300), scores(bias=0.05, length=1), scores(length=1), {})
    assert [(c.name, c.passed) for c in checks][2:] == [("better", True), ("no_regression", True)]
