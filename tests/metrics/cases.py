"""Seeded sequences with every awkward case: twins, tiny objects, void, ties and duplicates."""

import numpy as np

from perdure.metrics import Prediction, Truth

CLASSES = {3: "three", 5: "five", 7: "seven"}


def random_case(rng, stages=2, objects=9, masks=16, mean_size=150, noise=0.15, classes=CLASSES):
    ids = np.arange(objects + 1)
    labels = np.append(0, rng.choice([*classes, 99], objects))
    labels[2:4] = labels[1]
    scans = []
    for _ in range(stages):
        sizes = rng.integers(10, 2 * mean_size, objects + 1) * (rng.random(objects + 1) > 0.12)
        scans.append(np.repeat(ids, sizes + 40 * (ids == 0)))
    instances = np.concatenate(scans)
    truth = Truth(instances, labels[instances], [len(s) for s in scans], ambiguous=[[1, 2, 3]])
    rows, guesses = [], []
    for target in rng.integers(0, objects + 1, masks):
        twin = target in (1, 2, 3)
        mask = np.concatenate([s == (rng.integers(1, 4) if twin else target) for s in scans])
        mask &= rng.random(len(mask)) > rng.uniform(0, 2 * noise)
        start = rng.integers(len(mask))
        mask[start : start + rng.integers(1 + int(4 * noise * mean_size))] = True
        rows.append(mask)
        right = labels[target] in classes and rng.random() > noise
        guesses.append(labels[target] if right else rng.choice(list(classes)))
    return Prediction(np.array(rows), rng.random(masks).round(1), np.array(guesses)), truth


def random_cases(seed, count, **options):
    rng = np.random.default_rng(seed)
    return tuple(zip(*(random_case(rng, **options) for _ in range(count)), strict=True))
