import numpy as np
import pytest

from perdure.components.datasets.layouts import open_scans
from perdure.components.datasets.truth import infer_moved, truth_of
from perdure.components.rooms.generate import RoomsConfig, generate_rooms
from perdure.components.rooms.layout import Room
from perdure.core.records import Prediction
from perdure.metrics import t_map


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    folder = tmp_path_factory.mktemp("many")
    generate_rooms(folder, RoomsConfig(train=0, val=50, spacing=0.06, seed=5))
    return open_scans(folder)


def test_a_seed_fixes_each_room_whatever_the_count(tmp_path):
    def first_room(name, **options):
        generate_rooms(tmp_path / name, RoomsConfig(val=0, spacing=0.1, **options))
        return (tmp_path / name / "train000" / "1.ply").read_bytes()

    assert first_room("a", train=1) == first_room("b", train=3) != first_room("c", train=1, seed=1)


def test_every_class_and_change_type_occurs(many):
    truths = [truth_of(many, e, [*map(many.read, e.scans)]) for e in many.episodes("val")]
    nothing = [
        Prediction(np.zeros((0, len(t.labels)), bool), np.zeros(0), np.zeros(0)) for t in truths
    ]
    report = t_map(nothing, truths, many.classes)
    assert len(report["by_class"]) >= 8
    assert min(v["objects"] for k in ("by_class", "by_change") for v in report[k].values()) >= 10


def test_twins_are_identical():
    rooms = [Room.furnish(9, np.random.default_rng(seed)) for seed in range(10)]
    groups = [[room.pieces[i].design for i in room.twins] for room in rooms if room.twins]
    assert groups
    for first, *others in groups:
        for other in others:
            np.testing.assert_array_equal(first.mesh.triangles, other.mesh.triangles)
            np.testing.assert_array_equal(first.colors(), other.colors())


def test_colour_id_and_order_do_not_tell_the_class(many):
    from scipy.stats import kruskal

    clues, labels = [], []
    for scene in many.episodes("val"):
        scan = many.read(scene.scans[0])
        ids = np.unique(scan.instances)[1:]
        copies = [twin for group in many.changes(scene).ambiguous for twin in group[1:]]
        for rank, instance in enumerate(ids):
            rows = np.flatnonzero(scan.instances == instance)
            if instance not in copies:
                order = rows.mean() / len(scan.points)
                clues.append([*scan.colors[rows].mean(0), instance, rank / len(ids), order])
                labels.append(scan.labels[rows[0]])
    by_class = [np.array(clues)[np.array(labels) == label] for label in many.classes]
    assert kruskal(*by_class).pvalue.min() > 0.002


def test_inferred_motion_agrees_with_true_motion(many):
    agreements = {True: [], False: []}
    for scene in many.episodes("val"):
        scans = [many.read(path) for path in scene.scans]
        inferred = infer_moved([s.points for s in scans], [s.instances for s in scans])
        for instance in set(scans[0].instances) & set(scans[1].instances) - {
            0,
            *many.changes(scene).deformed,
        }:
            moved = instance in many.changes(scene).moved
            agreements[moved].append((instance in inferred) == moved)
    assert min(np.mean(values) for values in agreements.values()) > 0.9
