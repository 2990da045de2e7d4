"""Writing generated rooms in the layouts of 3RScan and ScanNet, to try the flow without them."""

import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import Generator

from perdure.components.datasets import nyu40, rscan, scannet
from perdure.components.rooms.furniture import KINDS
from perdure.components.rooms.layout import Piece, Room
from perdure.components.rooms.sensor import Capture
from perdure.components.scans.ply_file import make_ply, write_ply
from perdure.components.scans.prepare import PrepareConfig, prepare_scan
from perdure.core.files import write_json, write_text
from perdure.core.geometry import apply, mesh_normals, rigid, rotation
from perdure.core.records import Scan

# Lamps (35) and plants (40) are outside the 18 classes, so they are masks without a class.
NYU40 = {"floor": nyu40.FLOOR, "wall": nyu40.WALL} | dict(
    zip((kind.name for kind in KINDS.values()), (5, 7, 6, 4, 3, 10, 35, 40, 39), strict=True)
)
_FLOOR_ID, _WALL_ID = 1000, 1001
_PALETTE = np.random.default_rng(0).integers(256, size=(_WALL_ID + 1, 3), dtype=np.uint8)
_RGB = ("red", "green", "blue")


class _Annotated:
    """A capture with what the datasets add: named walls and floor, and labelled segments."""

    def __init__(self, capture: Capture) -> None:
        assert capture.faces is not None
        self.faces, self.colors = capture.faces, (capture.colors * 255).round().astype(np.uint8)
        shell = np.where(capture.parts == 0, _FLOOR_ID, _WALL_ID)
        self.ids = np.where(capture.instances == 0, shell, capture.instances)
        self.names = {_FLOOR_ID: "floor", _WALL_ID: "wall"} | {
            instance: KINDS[label].name
            for instance, label in set(
                zip(capture.instances.tolist(), capture.labels.tolist(), strict=True)
            )
            if instance
        }
        self.present = np.unique(self.ids).tolist()
        self.nyu40 = np.array([NYU40[self.names[i]] for i in self.present])[
            np.searchsorted(self.present, self.ids)
        ]
        # The datasets were annotated segment by segment, so no segment spans two objects.
        pieces = prepare_scan(Scan(capture.points, faces=self.faces), PrepareConfig()).superpoints
        _, first, rows = np.unique(pieces * 2048 + self.ids, return_index=True, return_inverse=True)
        self.segments = first[rows]

    def segments_file(self, scan: str) -> dict[str, Any]:
        params = {"kThresh": "0.010000", "segMinVerts": "20"}
        return {"params": params, "sceneId": scan, "segIndices": self.segments.tolist()}

    def group(self, instance: int, number: int) -> dict[str, Any]:
        segments = np.unique(self.segments[self.ids == instance]).tolist()
        return {
            "id": number,
            "objectId": number,
            "segments": segments,
            "label": self.names[instance],
        }


def write_scannet_room(
    root: Path, number: int, split: str, captures: Sequence[Capture]
) -> list[str]:
    """Write each capture as a scan of its own, and give their names."""
    names = [f"scene{number:04d}_{stage:02d}" for stage in range(len(captures))]
    for name, capture in zip(names, captures, strict=True):
        scan, stem = (
            _Annotated(capture),
            root / ("scans_test" if split == "test" else "scans") / name / name,
        )
        points = (capture.points - capture.points.min(0)).astype(np.float32)
        write_ply(Path(f"{stem}{scannet.MESH}"), make_ply(_rgba(points, scan.colors), scan.faces))
        alignment = rigid(np.eye(3), -points.mean(0) * [1, 1, 0])
        write_text(
            Path(f"{stem}.txt"), f"axisAlignment = {' '.join(f'{v:f}' for v in alignment.flat)}\n"
        )
        if split != "test":
            columns = _rgba(points, _PALETTE[scan.nyu40]) | {"label": scan.nyu40.astype(np.uint16)}
            write_ply(Path(f"{stem}{scannet.LABELS}"), make_ply(columns, scan.faces))
            write_json(Path(f"{stem}{scannet.SEGMENTS}"), scan.segments_file(name), indent=None)
            groups = [scan.group(instance, index) for index, instance in enumerate(scan.present)]
            write_json(
                Path(f"{stem}{scannet.OBJECTS}"),
                {"sceneId": f"scannet.{name}", "segGroups": groups},
            )
    return names


def _rgba(points: np.ndarray, colors: np.ndarray) -> dict[str, np.ndarray]:
    opaque = np.full(len(colors), 255, np.uint8)
    return dict(zip([*"xyz", *_RGB, "alpha"], [*points.T, *colors.T, opaque], strict=True))


def write_scannet_index(root: Path, splits: dict[str, list[str]]) -> None:
    rows = [f"{i}\t{name}\t{name}\t0\t{id_}\n" for i, (name, id_) in enumerate(NYU40.items(), 1)]
    write_text(root / scannet.TABLE, "id\traw_category\tcategory\tcount\tnyu40id\n" + "".join(rows))
    for split, names in splits.items():
        write_text(root / f"scannetv2_{split}.txt", "".join(f"{name}\n" for name in names))


def write_rscan_room(
    root: Path, split: str, history: Sequence[Room], captures: Sequence[Capture], rng: Generator
) -> dict[str, Any]:
    """Write a room's scans, each in a frame of its own, and give its entry of 3RScan.json."""
    names = [str(uuid.UUID(bytes=rng.bytes(16))) for _ in captures]
    lowered, first, rescans = rigid(np.eye(3), np.array([0, 0, -1.4])), history[0], []
    for stage, (name, room, capture) in enumerate(zip(names, history, captures, strict=True)):
        own_from_reference = np.eye(4)
        if stage:
            own_from_reference = rigid(rotation(2, rng.uniform(0, 2 * np.pi)), rng.normal(0, 1, 3))
        points = apply(own_from_reference @ lowered, capture.points)
        hidden = split == "test" and stage > 0
        _write_rscan_scan(root / name, points, _Annotated(capture), labelled=not hidden)
        if not stage:
            continue
        kept = {i: (piece, room.pieces[i]) for i, piece in first.pieces.items() if i in room.pieces}
        moved = {
            i: pair for i, pair in kept.items() if (pair[0].position != pair[1].position).any()
        }
        rescan: dict[str, Any] = {
            "reference": name,
            "nonrigid": [i for i, (old, new) in kept.items() if old.design != new.design],
            "removed": [i for i in first.pieces if i not in kept],
            "rigid": list(moved),
        }
        if not hidden:
            rescan["transform"] = _by_columns(np.linalg.inv(own_from_reference))
            rescan["rigid"] = [
                {
                    "instance_reference": i,
                    "instance_rescan": i,
                    "symmetry": 0,
                    "transform": _by_columns(own_from_reference @ _motion(old, new)),
                }
                for i, (old, new) in moved.items()
            ]
        rescans.append(rescan)
    twins = [
        {
            "instance_source": source,
            "instance_target": target,
            "transform": _by_columns(_motion(first.pieces[source], first.pieces[target])),
        }
        for source, target in zip(first.twins, np.roll(first.twins, -1).tolist(), strict=True)
    ]
    kind = "validation" if split == "val" else split
    return {
        "reference": names[0],
        "type": kind,
        "ambiguity": [twins] if twins else [],
        "scans": rescans,
    }


def _motion(old: Piece, new: Piece) -> np.ndarray:
    return np.asarray(new.room_from_piece @ np.linalg.inv(old.room_from_piece))


def _by_columns(matrix: np.ndarray) -> list[float]:
    return [int(value) if value.is_integer() else value for value in matrix.T.ravel().tolist()]


def _rows(template: str, *columns: np.ndarray) -> str:
    table = np.column_stack(columns)
    return template * len(table) % tuple(table.ravel().tolist())


def _write_rscan_scan(folder: Path, points: np.ndarray, scan: _Annotated, labelled: bool) -> None:
    from PIL import Image

    # Each vertex gets one pixel of the texture.
    side, count = int(np.sqrt(len(points))) + 1, len(points)
    rows, columns = np.divmod(np.arange(count), side)
    write_text(
        folder / rscan.MESH,
        f"mtllib {rscan.MATERIAL}\n"
        + _rows("v %.5f %.5f %.5f\n", points)
        + _rows("vt %.6f %.6f\n", (columns + 0.5) / side, 1 - (rows + 0.5) / side)
        + _rows("vn %.4f %.4f %.4f\n", mesh_normals(points, scan.faces))
        + "usemtl material_0\n"
        + _rows("f %d/%d/%d %d/%d/%d %d/%d/%d\n", np.repeat(scan.faces + 1, 3, 1)),
    )
    write_text(folder / rscan.MATERIAL, f"newmtl material_0\nKd 1 1 1\nmap_Kd {rscan.TEXTURE}\n")
    Image.fromarray(np.resize(scan.colors, (side, side, 3))).save(folder / rscan.TEXTURE)
    if not labelled:
        return
    types = dict.fromkeys("xyz", "float") | dict.fromkeys(_RGB, "uchar")
    types |= dict.fromkeys(("objectId", "globalId"), "ushort")
    types |= dict.fromkeys(("NYU40", "Eigen13", "RIO27"), "uchar")
    labels = scan.ids, scan.nyu40, scan.nyu40, np.zeros((count, 2))
    write_text(
        folder / rscan.LABELS,
        f"ply\nformat ascii 1.0\nelement vertex {count}\n"
        + "".join(f"property {kind} {name}\n" for name, kind in types.items())
        + f"element face {len(scan.faces)}\nproperty list uchar uint vertex_indices\nend_header\n"
        + _rows("%.5f " * 3 + "%d " * 8 + "\n", points, _PALETTE[scan.ids], *labels)
        + _rows("3 %d %d %d \n", scan.faces),
    )
    write_json(folder / rscan.SEGMENTS, scan.segments_file(folder.name), indent=None)
    groups = []
    for instance in scan.present:
        own = points[scan.ids == instance]
        obb = {
            "centroid": ((own.min(0) + own.max(0)) / 2).tolist(),
            "axesLengths": np.ptp(own, axis=0)[[1, 2, 0]].tolist(),
            "normalizedAxes": np.eye(3)[[1, 2, 0]].ravel().tolist(),
        }
        groups.append(scan.group(instance, instance) | {"obb": obb, "dominantNormal": [0, 0, 1]})
    write_json(
        folder / "semseg.v2.json", {"scan_id": folder.name, "segGroups": groups}, indent=None
    )
