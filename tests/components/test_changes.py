"""Alignment and the change report, on true objects, so that no model is in the way."""

import csv
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest

from perdure.components.rooms.generate import RoomsConfig, simulate
from perdure.components.rooms.shapes import box
from perdure.components.scans.plausibility import Outline
from perdure.components.segmentation.changes import changes_csv, find_changes
from perdure.components.segmentation.intake import Placed, align_to
from perdure.core.errors import InputError
from perdure.core.geometry import apply, rigid, rotation
from perdure.core.records import Cloud, Scan


def room(seed):
    return simulate(RoomsConfig(spacing=0.05), np.random.default_rng(seed))


def cloud_of(capture):
    owners, superpoints = np.unique(capture.instances, return_inverse=True)
    points = capture.points.astype(np.float32)
    return Cloud(points, capture.colors, points * 0, superpoints, owners)


def test_statuses_and_motions_match_what_happened():
    right, errors = [], []
    for seed in range(8):
        (old, new), captures = room(seed)
        for change in find_changes(*map(cloud_of, captures), 0.05):
            pieces = old.pieces.get(change.instance), new.pieces.get(change.instance)
            if None in pieces:
                right.append(change.status == ("added" if pieces[0] is None else "removed"))
            elif all(change.seen) and change.instance not in new.deformed:
                right.append(
                    change.status == ("moved" if change.instance in new.moved else "static")
                )
            if change.fit is not None:
                motion = pieces[1].room_from_piece @ np.linalg.inv(pieces[0].room_from_piece)
                errors.append(
                    np.linalg.norm(apply(change.fit.fixed_from_moving - motion, change.centre))
                )
    assert np.mean(right) > 0.9
    assert np.median(errors) < 0.05


def test_an_unscanned_place_and_a_missed_object_are_not_removals():
    cloud = cloud_of(room(0)[1][0])
    instance = cloud.owners[1]
    own = cloud.points[cloud.superpoints == 1, :2]
    elsewhere = (
        (cloud.points[:, :2] < own.min(0) - 0.2) | (cloud.points[:, :2] > own.max(0) + 0.2)
    ).any(1)
    missed = replace(cloud, owners=np.where(cloud.owners == instance, 0, cloud.owners))
    for after, status in ((cloud.select(elsewhere), "not_observed"), (missed, "static")):
        for pair in ((cloud, after), (after, cloud)):
            assert {c.instance: c.status for c in find_changes(*pair, 0.05)}[instance] == status


def test_names_stay_text_in_the_csv():
    change = dict.fromkeys(changes_csv([]).strip().split(","), 1)
    change |= {"class": "=cmd|x", "after": 'a,"b".ply', "translation": [-1.5, 0, 0]}
    [row] = csv.DictReader(changes_csv([change]).splitlines())
    assert (row["class"], row["after"], row["dx"]) == ("'=cmd|x", 'a,"b".ply', "-1.5")


def placed(points, colors):
    scan = Scan(points, colors)
    return Placed("b.ply", scan, np.eye(4), Outline.of(scan))


def test_a_rescan_in_another_frame_is_registered_or_refused_but_never_wrong():
    errors = []
    for seed in range(6):
        rng, (first, second) = np.random.default_rng(seed), room(seed)[1]
        turn = rotation(0, 0.03) @ rotation(2, rng.uniform(0, 2 * np.pi))
        moved = placed(apply(rigid(turn, rng.normal(0, 1e5, 3)), second.points), second.colors)
        with suppress(InputError):
            aligned = align_to(placed(first.points, first.colors).outline, moved)
            errors.append(np.linalg.norm(aligned.scan.points - second.points, axis=1).mean())
    assert len(errors) >= 5
    assert max(errors) < 0.06


def test_a_symmetric_scene_is_not_guessed():
    rng = np.random.default_rng(0)
    first, second = (placed(box((4, 3, 2)).sample(0.05, rng)[0], None) for _ in range(2))
    with pytest.raises(InputError, match="two ways"):
        align_to(first.outline, second)
