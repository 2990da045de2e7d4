"""PLY's elements in and out of files, through plyfile.

plyfile handles text and lists one value at a time. So wherever each list has its usual length,
a whole element is read or written here as one array, and plyfile is left the rest.
"""

import io
import re
from collections.abc import Mapping
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import numpy as np
from plyfile import PlyData, PlyElement, PlyListProperty, PlyParseError

from perdure.core.errors import InputError
from perdure.core.files import replacing

MAX_ROWS = 100_000_000
_MAX_HEADER_BYTES = 2**20
_USUAL_LENGTHS = {"vertex_indices": 3, "vertex_index": 3, "texcoord": 6}


def load_ply(path: Path) -> PlyData:
    try:
        with path.open("rb") as file:
            ply = _read_header(file)
            for element in ply.elements:
                # Arrays are allocated as the header promises, so the promise is checked first.
                if not 0 <= element.count <= min(MAX_ROWS, path.stat().st_size):
                    raise ValueError(
                        f"its header lists {element.count:,} rows of {element.name}, more than "
                        f"the file holds or than the limit of {MAX_ROWS:,}"
                    )
                _read_element(file, element, ply)
        return ply
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path.") from error
    except (PlyParseError, ValueError, OverflowError) as error:
        raise InputError(
            f"{path} is not a whole PLY file: {error}. Export or copy it again, as PLY."
        ) from error


def _read_header(file: BinaryIO) -> PlyData:
    header = re.match(rb"(?s).{0,3}?(ply\s.*?\nend_header[ \t\r]*\n)", file.read(_MAX_HEADER_BYTES))
    if header is None:
        raise ValueError("it has no header from 'ply' to 'end_header'")
    file.seek(header.end())
    # The format is ASCII, but comments hold people's file names in any encoding.
    lines = re.sub(rb"[^\0-\x7f]", b"?", header[1]).splitlines()
    return PlyData._parse_header(io.BytesIO(b"".join(line.strip() + b"\n" for line in lines)))


def _row_type(element: PlyElement, byte_order: str) -> tuple[np.dtype, dict[str, int]]:
    """A row with lists of the usual lengths, and the value that each length field then has."""
    fields: list[tuple[object, ...]] = []
    lengths = {}
    for column in element.properties:
        if isinstance(column, PlyListProperty):
            length_type, value_type = column.list_dtype(byte_order)
            lengths[f"{column.name} length"] = length = _USUAL_LENGTHS.get(column.name, 0)
            fields += [(f"{column.name} length", length_type), (column.name, value_type, (length,))]
        else:
            fields.append((column.name, column.dtype(byte_order)))
    return np.dtype(fields), lengths


def _read_element(file: BinaryIO, element: PlyElement, ply: PlyData) -> None:
    start, (row, lengths) = file.tell(), _row_type(element, ply.byte_order)
    try:
        if ply.text and element.count and file.read(1):
            file.seek(start)
            table = np.loadtxt(islice(file, element.count), row, comments=None, ndmin=1)
        else:
            table = np.fromfile(file, row, element.count)
    except ValueError:
        table = np.empty(0, row)
    if len(table) == element.count and all((table[f] == n).all() for f, n in lengths.items()):
        element.data = table[[column.name for column in element.properties]]
    elif not lengths and not ply.text:
        raise ValueError(f"it ends after {len(table):,} of {element.count:,} {element.name} rows")
    else:
        file.seek(start)
        source = io.BytesIO(b"".join(islice(file, element.count))) if ply.text else file
        element._read(source, ply.text, ply.byte_order, mmap=False)


def make_ply(columns: Mapping[str, np.ndarray], faces: np.ndarray | None = None) -> PlyData:
    """A PLY of these vertex properties and, if given, triangles."""
    table = np.rec.fromarrays(list(columns.values()), [(n, c.dtype) for n, c in columns.items()])
    elements = [PlyElement.describe(table, "vertex")]
    if faces is not None:
        rows = np.empty(len(faces), [("vertex_indices", "i4", (3,))])
        rows["vertex_indices"] = faces
        elements.append(PlyElement.describe(rows, "face"))
    return PlyData(elements, byte_order="<")


def write_ply(path: Path, ply: PlyData) -> None:
    """Write a binary, little-endian PLY such as `make_ply` gives."""
    with replacing(path) as scratch, scratch.open("wb") as file:
        file.write(f"{ply.header}\n".encode("ascii"))
        for element in ply.elements:
            if element.data.dtype.hasobject:
                element._write(file, False, "<")
                continue
            row, lengths = _row_type(element, "<")
            rows = np.empty(element.count, row)
            for name in row.names or ():
                rows[name] = lengths[name] if name in lengths else element.data[name]
            rows.tofile(file)
