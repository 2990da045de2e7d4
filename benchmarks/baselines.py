"""ReScene4D against the four baselines, at equal training time."""

import shutil
from pathlib import Path

from numpy.lib import recfunctions

from benchmarks.departures import VARIANTS
from benchmarks.models import TASK, datasets, row, score, trained, unseen_rooms
from tests.helpers import save_vertices, vertices

OTHERS = ("superimposed", "propagated")
THRESHOLDS = (0.5, 0.7, 0.8, 0.9, 0.95)


def compare(preset, training, scoring, *overrides, others=OTHERS):
    """Every method has the same departures. Semantic matching gets its best threshold."""
    model = trained(preset, training, *overrides)
    row("ReScene4D", model, score(model, scoring))
    single = trained(preset, training, *overrides, "model.method=semantic")
    reports = {t: score(single, scoring, f"model.match_threshold={t}") for t in THRESHOLDS}
    best = max(reports, key=lambda threshold: reports[threshold]["t_map"])
    row(f"semantic, at {best}", single, reports[best])
    row("geometric", single, score(single, scoring, "model.method=geometric"))
    for method in others:
        model = trained(preset, training, *overrides, f"model.method={method}")
        row(method, model, score(model, scoring))


def without_color(dataset):
    folder = shutil.copytree(dataset.root, f"{dataset.root}-grey", dirs_exist_ok=True)
    for path in Path(folder).rglob("*.ply"):
        save_vertices(path, recfunctions.drop_fields(vertices(path), ["red", "green", "blue"]))
    return TASK.open(Path(folder))


def main():
    for preset, training, scoring in datasets():
        print(f"{preset}: method, steps, t-mAP, t-mAP50, t-mREC, mAP of the first scan")
        compare(preset, training, scoring)
        if preset == "small":
            print("The same models on five scans of each room")
            compare(preset, training, unseen_rooms(5))
            print("The same models on rooms without colour")
            compare(preset, training, without_color(scoring))
            print("Without departures")
            compare(preset, training, scoring, *VARIANTS["nor geometry"], others=())
