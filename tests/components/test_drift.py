import numpy as np

from perdure.components.drift import find_drift


def scenes(rng, count, name, shift=0.0):
    """Two scans a scene, which have the scene's own size in common."""
    return [
        {
            "scene": f"{name}{scene}",
            "digest": f"{name}{scene}/{scan}",
            "profile": {"width": size + shift, "height": rng.normal(3, 0.1), "constant": 1.0},
        }
        for scene, size in enumerate(rng.normal(5, 1, count))
        for scan in range(2)
    ]


def test_drift_is_rarely_seen_where_there_is_none_and_named_where_there_is():
    rng = np.random.default_rng(0)
    for shift, bounds in ((0, (0, 0.02)), (3, (0.95, 1))):
        found = [
            find_drift(scenes(rng, 30, "old"), {"train": scenes(rng, 4, "new", shift)})["train"]
            for _ in range(300)
        ]
        assert bounds[0] <= np.mean([f["measures"]["width"]["drifted"] for f in found]) <= bounds[1]
        assert not any(f["measures"]["constant"]["drifted"] for f in found)


def test_what_was_trained_on_is_not_compared_with_itself():
    old = scenes(np.random.default_rng(0), 5, "old")
    assert find_drift(old, {"train": old}) == {}
