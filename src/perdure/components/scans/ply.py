"""What the properties of a PLY file mean, under the names that common tools give them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from plyfile import PlyData

from perdure.core.errors import InputError
from perdure.core.geometry import fan_triangles
from perdure.core.records import Scan

_COLORS = (
    ("red", "green", "blue"),
    ("r", "g", "b"),
    ("diffuse_red", "diffuse_green", "diffuse_blue"),
)
_NORMALS = (("nx", "ny", "nz"), ("normal_x", "normal_y", "normal_z"))
_INSTANCES = (("instance",), ("instance_id",), ("object_id",), ("objectid",))
_LABELS = (("label",), ("label_id",), ("semantic_label",), ("class",), ("class_id",))
_FACE_LISTS = ("vertex_indices", "vertex_index")


def vertex_table(ply: PlyData, path: Path) -> np.ndarray:
    for element in ply.elements:
        if element.name.lower() == "vertex" and element.count:
            table: np.ndarray = np.asarray(element.data)
            return table
    raise InputError(f"{path} holds no vertices. Export the scan again, with its points.")


def plain_name(name: str) -> str:
    """A property's name in lower case, without the prefix that CloudCompare adds."""
    return name.lower().removeprefix("scalar_")


def scan_of(ply: PlyData, path: Path, *, labelled: bool) -> Scan:
    table = vertex_table(ply, path)
    names: dict[str, list[str]] = {}
    for name in table.dtype.names or ():
        if table.dtype[name].kind in "iuf":
            names.setdefault(plain_name(name), []).append(name)

    def columns(spellings: Sequence[Sequence[str]]) -> np.ndarray | None:
        present = [spelling for spelling in spellings if names.keys() >= set(spelling)]
        if present and present[0] == spellings[0]:
            del present[1:]
        found = [name for spelling in present for part in spelling for name in names[part]]
        if len(found) > len(spellings[0]):
            raise InputError(
                f"{path} has {', '.join(found)}, and any could be {', '.join(spellings[0])}. "
                "Rename or remove the others."
            )
        return np.stack([table[name] for name in found], 1) if found else None

    points, normals = columns([("x", "y", "z")]), columns(_NORMALS)
    if points is None:
        raise InputError(f"{path} has no x, y and z, only {', '.join(names)}. Rename them.")
    return Scan(
        points=points.astype(np.float64),
        colors=_unit_colors(columns(_COLORS)),
        normals=None if normals is None else normals.astype(np.float32),
        faces=_triangles(ply, len(points), path),
        instances=_ids(columns(_INSTANCES), "instance", path) if labelled else None,
        labels=_ids(columns(_LABELS), "label", path) if labelled else None,
    )


def _unit_colors(colors: np.ndarray | None) -> np.ndarray | None:
    """Colours from 0 to 1, whether stored so, or to 255, or to 65535, in any type."""
    if colors is None or not colors.any():  # Formats with fixed fields leave them at zero.
        return None
    scaled = np.nan_to_num(colors.astype(np.float32), posinf=0, neginf=0)
    # Resampled floats overshoot their range a little, hence the slack.
    if scaled.max() > 2 * 255:
        scaled /= 65535
    elif scaled.max() > 2 or colors.dtype.kind != "f":
        scaled /= 255
    return scaled.clip(0, 1)


def _ids(column: np.ndarray | None, name: str, path: Path) -> np.ndarray | None:
    if column is None:
        return None
    values = column[:, 0]
    with np.errstate(invalid="ignore"):
        ids = values.astype(np.int64)
    wrong = (ids != values) | (ids < 0)
    if wrong.any():
        raise InputError(
            f"{path}: vertex {wrong.argmax()} has {name} {values[wrong.argmax()]}. "
            "Use whole numbers, and 0 for none."
        )
    return ids


def _triangles(ply: PlyData, vertices: int, path: Path) -> np.ndarray | None:
    lists = [
        element.data[name]
        for element in ply.elements
        for name in element.data.dtype.names
        if element.name.lower() == "face" and name.lower() in _FACE_LISTS and element.count
    ]
    if not lists:
        return None
    if lists[0].dtype == object:
        corners = fan_triangles(np.fromiter(map(len, lists[0]), np.int64))
        faces: np.ndarray = np.concatenate(lists[0])[corners].astype(np.int64)
    else:
        faces = np.array(lists[0], np.int64)
    if not len(faces):
        return None
    if faces.min() < 0 or faces.max() >= vertices:
        raise InputError(f"{path}: a face names a vertex that is not there. Export it again.")
    return faces
