"""Scans in any supported format. Each is loaded as the PLY that holds the same content."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from plyfile import PlyData

from perdure.components.scans.obj import GREY, read_obj
from perdure.components.scans.ply import scan_of
from perdure.components.scans.ply_file import MAX_ROWS, load_ply, make_ply
from perdure.core.errors import InputError
from perdure.core.records import Scan

_Columns = dict[str, np.ndarray]
_RGB = ("red", "green", "blue")
_LAS_CHUNK = 1_000_000


def read_scan(path: Path, *, labelled: bool = True) -> Scan:
    """Read a cloud or a mesh. Points may be non-finite; everything else is checked."""
    return scan_of(load_scan_file(path), path, labelled=labelled)


def load_scan_file(path: Path, texture: Path | None = None) -> PlyData:
    """`texture` is the image for an OBJ, in place of the one that its material names."""
    loaders: dict[str, Callable[[Path], PlyData]] = {
        ".obj": lambda path: _mesh(*read_obj(path, texture)),
        ".glb": _load_glb,
        ".pcd": _load_pcd,
        ".las": _load_las,
        ".laz": _load_las,
    }
    suffix = path.suffix.lower()
    if suffix == ".ply":
        return load_ply(path)
    if suffix not in loaders:
        raise InputError(f"{path} is not a scan. Give a .ply, {', '.join(loaders)} file.")
    if not path.is_file():
        raise InputError(f"{path} does not exist. Check the path.")
    for library in ("laspy", "trimesh"):
        logging.getLogger(library).setLevel(logging.CRITICAL)
    try:
        return loaders[suffix](path)
    except Exception as error:  # These parsers raise errors of every type on a damaged file.
        raise InputError(
            f"{path} is not a whole {suffix[1:].upper()} file: {error}. Export or copy it again."
        ) from error


def _check_count(promised: int, found: int) -> None:
    if promised > MAX_ROWS:
        raise ValueError(f"its header lists {promised:,} points, over the limit of {MAX_ROWS:,}")
    if promised != found:
        raise ValueError(f"its header lists {promised:,} points, but it holds {found:,}")


def _load_las(path: Path) -> PlyData:
    import laspy

    with laspy.open(path) as file:
        count, present = file.header.point_count, list(file.header.point_format.dimension_names)
        _check_count(count, count)
        wanted = [
            *_RGB,
            "intensity",
            "classification",
            *file.header.point_format.extra_dimension_names,
        ]
        names = [*"xyz", *(name for name in wanted if name in present)]
        # In chunks, so that a header that lies about a compressed file allocates nothing.
        chunks = [[np.array(chunk[n]) for n in names] for chunk in file.chunk_iterator(_LAS_CHUNK)]
    _check_count(count, sum(len(chunk[0]) for chunk in chunks))
    columns = {name: np.concatenate([c[i] for c in chunks]) for i, name in enumerate(names)}
    return make_ply(_storable(columns))


def _load_pcd(path: Path) -> PlyData:
    from pypcd4 import PointCloud

    cloud = PointCloud.from_path(path)
    table = np.atleast_1d(cloud.pc_data)
    _check_count(cloud.metadata.points, len(table))
    columns = {name: table[name] for name in table.dtype.names or ()}
    for name in {"rgb", "rgba"} & columns.keys():
        packed = columns.pop(name)
        # PCL packs the bytes into a float, but its text files may spell them as a whole number.
        spelled = packed.dtype.kind != "f" or (
            cloud.metadata.data == "ascii" and (packed % 1 == 0).all()
        )
        bits = packed.astype(np.uint32) if spelled else packed.astype(np.float32).view(np.uint32)
        columns |= {
            c: (bits >> shift).astype(np.uint8) for c, shift in zip(_RGB, (16, 8, 0), strict=True)
        }
    return make_ply(_storable(columns))


def _storable(columns: _Columns) -> _Columns:
    """PLY has neither 64-bit integers nor spaces in names."""
    return {
        "_".join(name.split()): column.astype(np.float64) if column.itemsize == 8 else column
        for name, column in columns.items()
        if column.ndim == 1
    }


def _load_glb(path: Path) -> PlyData:
    import trimesh

    parts = trimesh.load_scene(path, "glb", process=False).dump()
    if not parts:
        raise ValueError("it has no vertices")
    colors, faces, count, colored = [], [], 0, False
    for part in parts:
        own = _vertex_colors(part)
        colored |= own is not None
        colors.append(np.full((len(part.vertices), 3), GREY, np.uint8) if own is None else own)
        faces.append(np.asarray(getattr(part, "faces", np.empty((0, 3), int))) + count)
        count += len(part.vertices)
    points = np.concatenate([part.vertices for part in parts])
    return _mesh(points, np.concatenate(colors) if colored else None, np.concatenate(faces))


def _vertex_colors(part: Any) -> np.ndarray | None:
    from trimesh.visual import uv_to_color

    visual = part.visual
    if visual.kind != "texture":
        colors = visual.vertex_colors if visual.kind else visual.vertex_colors[:0]
    elif "color" in visual.vertex_attributes:
        colors = np.asarray(visual.vertex_attributes["color"])
        top = 1 if colors.dtype.kind == "f" else np.iinfo(colors.dtype).max
        colors = np.round(colors * (255 / top))
    else:
        image = getattr(visual.material, "baseColorTexture", None)
        if image is None or visual.uv is None:
            return None
        colors = uv_to_color(visual.uv, image)
    return np.asarray(colors[:, :3], np.uint8) if len(colors) == len(part.vertices) else None


def _mesh(points: np.ndarray, colors: np.ndarray | None, faces: np.ndarray) -> PlyData:
    columns = dict(zip("xyz", np.asarray(points).T, strict=True))
    if colors is not None:
        columns |= zip(_RGB, colors.T, strict=True)
    return make_ply(columns, faces if len(faces) else None)
