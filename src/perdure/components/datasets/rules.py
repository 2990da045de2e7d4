"""What is expected of rescans, and what to tell the user when it does not hold."""

from perdure.components.scans.prepare import MIN_POINTS
from perdure.components.validation import Row, Rule
from perdure.metrics.matching import MIN_VERTICES

MIN_OVERLAP = 0.3


def _too_large(row: Row) -> str:
    return (
        f"{row['scan']} is {row['extent']:,.0f} m across, with points about {row['spacing']:.2g} m "
        "apart, so its units are not metres. Divide x, y and z by 1000 if they are millimetres, "
        "or by 100 if they are centimetres."
    )


FILES = [
    Rule("unreadable", "The file is whole", "unreadable", lambda r: r["_error"], high=0),
    Rule(
        "unlabelled",
        "Training and validation scans have instances and labels",
        "labels_missing",
        lambda r: (
            f"{r['scan']} lacks the vertex properties `instance` and `label`. "
            "Add them, or give the scene `split: test`."
        ),
        high=0,
    ),
    Rule(
        "non_finite",
        "Every point is finite",
        "non_finite",
        lambda r: (
            f"{r['scan']} has {r['non_finite']:,} non-finite points (NaN or infinite), the "
            f"first at vertex {r['_first_non_finite']}. Remove them."
        ),
        high=0,
    ),
    Rule(
        "few_points",
        f"A scan has at least {MIN_POINTS} points",
        "points",
        lambda r: f"{r['scan']} has only {r['points']} points. Export it again, whole.",
        low=MIN_POINTS,
    ),
    Rule(
        "unknown_label",
        "Every label is 0 or a key of classes",
        "unknown_labels",
        lambda r: (
            f"{r['scan']} has the unknown label {r['_unknown']}. Add it to `classes` in "
            "dataset.yaml, or set it to 0."
        ),
        high=0,
    ),
]

GEOMETRY = [
    Rule(
        "units",
        "A scan is at most 100 m across, with points at most 0.25 m apart",
        "oversize",
        _too_large,
        high=1,
        waivable=True,
    ),
    Rule(
        "units",
        "A scan is at least 0.1 m across",
        "extent",
        lambda r: (
            f"{r['scan']} is only {r['extent']:.2g} m across, so its units are not metres. "
            "Scale x, y and z to metres."
        ),
        low=0.1,
        waivable=True,
    ),
    Rule(
        "up_axis",
        "No direction looks twice as much like up as +z does",
        "sideways",
        lambda r: (
            f"the up axis of {r['scan']} seems to be {r['_up']}, not +z: its floor or table "
            "faces that way. Rotate it so that z is up."
        ),
        high=2,
        waivable=True,
    ),
    Rule(
        "misregistered",
        "At least 30% of a scan lies on the one before, or the reverse",
        "overlap",
        lambda r: (
            f"{r['scan']} is misregistered: only {r['overlap']:.0%} of it lies on "
            f"{r['_earlier']}. Align the scans into one frame."
        ),
        low=MIN_OVERLAP,
        waivable=True,
    ),
    Rule(
        "misregistered",
        "No rigid motion adds more than 7 points to that overlap",
        "gain",
        lambda r: (
            f"{r['scan']} is misregistered: moving it by about {r['_shift']:.2f} m would "
            f"raise its overlap with {r['_earlier']} from {r['overlap']:.0%} to over "
            f"{r['overlap'] + r['gain']:.0%}. Align the scans into one frame."
        ),
        high=0.07,
        waivable=True,
    ),
]

SCENES = [
    Rule(
        "class_change",
        "An object has one class in all its scans",
        "class_changes",
        lambda r: (
            f"an object changes class: {r['_class_changes']}. Give it one label "
            "throughout, or give different objects different instance ids."
        ),
        high=0,
    ),
    Rule(
        "mixed_twins",
        "The members of an ambiguous group have one class",
        "mixed_groups",
        lambda r: (
            f"the ambiguous group {r['_mixed_groups']} holds objects of different classes. "
            "List only objects that cannot be told apart."
        ),
        high=0,
    ),
    Rule(
        "leak",
        "No scan or room is in two splits",
        "leaks",
        lambda r: f"leak between splits: {r['_leaks']}. Keep each room's scans in one split.",
        high=0,
    ),
]

SPLITS = [
    Rule(
        "empty_split",
        "Each split that is needed has scenes",
        "scenes",
        lambda r: (
            f"The split '{r['split']}' is empty, and training needs both train and val. "
            f"Add scenes to it; in a dataset.yaml, with `split: {r['split']}`."
        ),
        low=1,
    ),
    Rule(
        "empty_split",
        f"It has an object of a listed class, of at least {MIN_VERTICES} vertices",
        "lacks_objects",
        lambda r: (
            f"The split '{r['split']}' is empty of objects to score: none has a listed "
            f"class and {MIN_VERTICES} vertices. Check `instance`, `label` and `classes`."
        ),
        high=0,
    ),
]
