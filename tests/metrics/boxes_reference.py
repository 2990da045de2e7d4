"""Omni3D's protocol written out step by step, SciPy's box IoU, and random cases.

It imports nothing of Perdure, so that a benchmark can run it in PyTorch3D's environment.
"""

import numpy as np
from scipy.optimize import linprog
from scipy.spatial import ConvexHull, HalfspaceIntersection
from scipy.spatial.transform import Rotation

ORDER = ["---", "+--", "++-", "-+-", "--+", "+-+", "+++", "-++"]
UNIT = np.array([[float(f"{sign}0.5") for sign in corner] for corner in ORDER])


def random_boxes(rng, count, spread=0.3):
    turns = Rotation.from_quat(rng.normal(size=(count, 4))).as_matrix()
    return UNIT * rng.uniform(0.5, 2, (count, 1, 3)) @ turns + rng.normal(0, spread, (count, 1, 3))


def exact_iou(a, b):
    hulls = [ConvexHull(box) for box in (a, b)]
    planes = np.vstack([hull.equations for hull in hulls])
    centre = linprog(
        [0, 0, 0, -1],
        np.c_[planes[:, :3], np.ones(len(planes))],
        -planes[:, 3],
        bounds=(None, None),
    ).x
    shared = (
        ConvexHull(HalfspaceIntersection(planes, centre[:3]).intersections).volume
        if centre[3] > 1e-9
        else 0
    )
    return shared / (hulls[0].volume + hulls[1].volume - shared)


def random_case(rng, images, classes=3, objects=5):
    """An Omni3D document, and prediction records of which some are close, some twice, some wild."""
    truth, found = [], []
    for image in range(images):
        for box in random_boxes(rng, objects, 1.5) + rng.choice([6, 10, 20], (objects, 1, 1)) * [
            0,
            0,
            1,
        ]:
            own = {"image_id": image, "category_id": int(rng.integers(classes))}
            record = {
                "id": len(truth),
                "bbox3D_cam": box.tolist(),
                "center_cam": box.mean(0).tolist(),
            }
            truth.append(
                own | record | {"valid3D": bool(rng.random() > 0.15), "bbox2D_proj": [0, 0, 50, 50]}
            )
            for _ in range(rng.integers(4)):
                near = box + rng.normal(0, rng.choice([0.1, 0.4, 2]), 3)
                found.append(
                    own
                    | {
                        "bbox3D": near.tolist(),
                        "depth": near[:, 2].mean(),
                        "score": round(rng.random(), 2),
                    }
                )
    camera = {"width": 640, "height": 480, "K": [[500, 0, 320], [0, 500, 240], [0, 0, 1]]}
    return {
        "images": [{"id": image, "file_path": f"{image}.jpg"} | camera for image in range(images)],
        "categories": [{"id": key, "name": f"class {key}"} for key in range(classes)],
        "annotations": truth,
    }, found


def reference_ap3d(document, records, ious_of, low=0, high=1e5):
    cells = {}
    for side, entries in enumerate((document["annotations"], records)):
        for entry in entries:
            cells.setdefault((entry["category_id"], entry["image_id"]), ([], []))[side].append(
                entry
            )
    ranked, required = {}, {}
    for (label, _), (truth, found) in sorted(cells.items()):
        found = sorted(found, key=lambda record: -record["score"])[:100]
        ignored = [not (t["valid3D"] and low <= t["center_cam"][2] <= high) for t in truth]
        required[label] = required.get(label, 0) + ignored.count(False)
        corners = [r["bbox3D"] for r in found], [t["bbox3D_cam"] for t in truth]
        ious = ious_of(*corners) if found and truth else [[]] * len(found)
        for threshold in np.linspace(0.05, 0.5, 10):
            free = set(range(len(truth)))
            for record, row in zip(found, ious, strict=True):
                options = [(not ignored[t], row[t], t) for t in free if row[t] >= threshold]
                counted = max(options)[0] if options else low <= record["depth"] <= high
                free -= {max(options)[2]} if options else set()
                if counted:
                    ranked.setdefault((label, threshold), []).append(
                        (record["score"], bool(options))
                    )
    averages = []
    for label in (label for label, count in required.items() if count):
        for threshold in np.linspace(0.05, 0.5, 10):
            hits = np.cumsum(
                [
                    hit
                    for _, hit in sorted(
                        ranked.get((label, threshold), []), key=lambda pair: -pair[0]
                    )
                ]
            )
            precision = np.maximum.accumulate((hits / np.arange(1, len(hits) + 1))[::-1])[::-1]
            first = np.searchsorted(hits / required[label], np.linspace(0, 1, 101))
            averages.append(np.append(precision, 0)[first].mean())
    return float(np.mean(averages))
