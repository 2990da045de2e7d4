"""Wavefront OBJ meshes, with the file's own vertices in the file's own order.

Mesh libraries split vertices at texture seams and drop loose ones, which breaks the link to
labels that are kept beside the mesh. So the text is split and converted by Arrow, which is also
several times faster and lets threads overlap.
"""

import codecs
import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from perdure.core.geometry import fan_triangles

GREY = 128


def _content(path: Path) -> bytes:
    """Without comments and continued lines. A `#` before a digit stays: "Material #25"."""
    content = re.sub(rb"\r\n?", b"\n", path.read_bytes().removeprefix(codecs.BOM_UTF8))
    return re.sub(rb"\\\n", b" ", re.sub(rb"#(?<!\S#)(?!\d).*", b"", content))


def companions(path: Path) -> list[str]:
    """The material files and textures that an OBJ names and that exist, from its folder."""
    if path.suffix.lower() != ".obj" or not path.is_file():
        return []
    libraries = _libraries(path, _content(path))
    return list(dict.fromkeys([*libraries, *_textures(path, libraries).values()]))


def _file_name(text: bytes) -> str:
    return os.fsdecode(text.strip()).replace("\\", "/")


def _libraries(path: Path, content: bytes) -> list[str]:
    names = map(_file_name, re.findall(rb"mtllib[ \t]+(.+)", content))
    return [name for name in names if (path.parent / name).is_file()]


def _textures(path: Path, libraries: list[str]) -> dict[bytes, str]:
    """The image of each material that has one."""
    textures, material = {}, b""
    for library in libraries:
        content = _content(path.parent / library)
        for keyword, value in re.findall(rb"(?im)^[ \t]*(newmtl|map_Kd)[ \t]+(.+)", content):
            if keyword.lower() == b"newmtl":
                material = b" ".join(value.split())
            elif (path.parent / _file_name(value)).is_file():
                textures[material] = _file_name(value)
    return textures


class _Statements:
    """The lines of a file, as words."""

    def __init__(self, content: bytes) -> None:
        import pyarrow as pa
        import pyarrow.compute as pc

        lines = pc.split_pattern(pa.array([content], pa.large_binary()), b"\n").flatten()
        self._words = pc.ascii_split_whitespace(
            pc.ascii_trim_whitespace(lines.view(pa.large_string()))
        )
        self._keywords = pc.list_element(self._words, 0)

    def of(self, keyword: str) -> tuple[np.ndarray, np.ndarray, Any]:
        """The line and the number of arguments of each such statement, and all the arguments."""
        import pyarrow.compute as pc

        lines = pc.indices_nonzero(pc.equal(self._keywords, keyword))
        own = pc.list_slice(self._words.take(lines), 1)
        return lines.to_numpy().astype(np.int64), own.value_lengths().to_numpy(), own.flatten()

    def table(self, keyword: str, width: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Lines, numbers of arguments, and the first `width` arguments with zeros for the rest."""
        lines, sizes, words = self.of(keyword)
        values, columns = np.append(words.cast("float64").to_numpy(), 0), np.arange(width)
        places = (sizes.cumsum() - sizes)[:, None] + columns
        return lines, sizes, values[np.where(columns < sizes[:, None], places, -1)]


def _rows(words: Any, lines: np.ndarray, listed_on: np.ndarray, what: str) -> np.ndarray:
    """Indices count from 1, or back from the last one that is listed above their line."""
    rows: np.ndarray = words.cast("int64").to_numpy() - 1
    back = np.flatnonzero(rows < -1)
    rows[back] += 1 + np.searchsorted(listed_on, lines[back])
    if (wrong := (rows < 0) | (rows >= len(listed_on))).any():
        raise ValueError(f"line {lines[wrong.argmax()] + 1:,} names a {what} that is not there")
    return rows


def read_obj(path: Path, texture: Path | None) -> tuple[np.ndarray, np.ndarray | None, np.ndarray]:
    """Points, colours and triangles. `texture` stands for the images that the materials name."""
    import pyarrow.compute as pc

    statements = _Statements(content := _content(path))
    vertex_lines, sizes, vertices = statements.table("v", 6)
    if not len(sizes):
        raise ValueError("it has no vertices")
    if sizes.min() < 3:
        raise ValueError(f"line {vertex_lines[sizes.argmin()] + 1:,} lacks a coordinate")
    face_lines, corners_a_face, words = statements.of("f")
    lines, corners = np.repeat(face_lines, corners_a_face), pc.split_pattern(words, "/")
    rows = _rows(pc.list_element(corners, 0), lines, vertex_lines, "vertex")
    points, faces = vertices[:, :3], rows[fan_triangles(corners_a_face)]
    if (painted := sizes >= 6).any():
        scaled = vertices[:, 3:] * (255 if vertices[:, 3:].max() <= 2 else 1)
        colors = np.where(painted[:, None], scaled.round().clip(0, 255), GREY)
        return points, colors.astype(np.uint8), faces

    images = _images(path, content, statements, texture)
    uv_lines, _, uvs = statements.table("vt", 2)
    if not any(images.values()) or not len(uvs):
        return points, None, faces
    # A vertex on a seam has several places in the textures. Its first one counts.
    second = pc.list_slice(corners, 1, 2)
    mapped = pc.list_parent_indices(second).filter(pc.not_equal(second.flatten(), "")).to_numpy()
    first = np.full(len(points), len(rows))
    np.minimum.at(first, rows[mapped], mapped)
    first = first[first < len(rows)]
    uvs = uvs[_rows(second.take(first).flatten(), lines[first], uv_lines, "texture coordinate")]
    return points, _sampled(images, lines[first], uvs, rows[first], len(points)), faces


def _images(
    path: Path, content: bytes, statements: _Statements, texture: Path | None
) -> dict[int, Path | None]:
    """The image that holds from each of some lines on."""
    if texture is not None:
        return {0: texture if texture.is_file() else None}
    textures = _textures(path, _libraries(path, content))
    files = {material: path.parent / name for material, name in textures.items()}
    lines, sizes, words = statements.of("usemtl")
    names = words.view("large_binary").to_pylist()
    # Some exporters write one material and never ask for it.
    return {0: next(iter(files.values())) if len(files) == 1 else None} | {
        line: files.get(b" ".join(names[end - size : end]))
        for line, size, end in zip(lines.tolist(), sizes, sizes.cumsum(), strict=True)
    }


def _sampled(
    images: dict[int, Path | None], lines: np.ndarray, uvs: np.ndarray, rows: np.ndarray, count: int
) -> np.ndarray | None:
    from PIL import Image
    from trimesh.visual import uv_to_color

    colors, colored = np.full((count, 3), GREY, np.uint8), False
    spans = np.searchsorted(list(images), lines, "right") - 1
    for file in {file for file in images.values() if file is not None}:
        own = np.array([other == file for other in images.values()])[spans]
        with Image.open(file) as image:
            colors[rows[own]] = uv_to_color(uvs[own], image)[:, :3]
        colored |= bool(own.any())
    return colors if colored else None
