import numpy as np
import pytest
from numpy.lib import recfunctions
from plyfile import PlyData, PlyElement

from perdure.components.scans.formats import read_scan
from perdure.components.scans.ply_file import load_ply, write_ply
from perdure.core.errors import InputError
from tests.helpers import save_vertices, xyz


def table(seed=0):
    rng = np.random.default_rng(seed)
    columns = [*rng.normal(size=(3, 50)).astype("f4"), *rng.integers(256, size=(5, 50), dtype="u1")]
    return np.rec.fromarrays(columns, names="x,y,z,red,green,blue,instance,label")


def retyped(rows, dtype, names, scale=1):
    columns = [
        (rows[n].astype("f8") * scale).astype(dtype) if n in names else rows[n]
        for n in rows.dtype.names
    ]
    return np.rec.fromarrays(columns, names=rows.dtype.names)


RGB = ("red", "green", "blue")
SAVED = {
    "clean": lambda rows: rows,
    "upper case": lambda r: recfunctions.rename_fields(r, {n: n.upper() for n in r.dtype.names}),
    "diffuse": lambda r: recfunctions.rename_fields(r, {n: f"diffuse_{n}" for n in RGB}),
    "rgb": lambda r: recfunctions.rename_fields(r, {n: n[0] for n in RGB}),
    "cloudcompare": lambda r: recfunctions.rename_fields(
        retyped(r, "f4", ["instance", "label"]),
        {"instance": "scalar_instance", "label": "scalar_Label"},
    ),
    "doubles": lambda r: retyped(r, "f8", "xyz"),
    "unit colours": lambda r: retyped(r, "f4", RGB, 1 / 255),
    "float colours": lambda r: retyped(r, "f4", RGB),
    "16-bit colours": lambda r: retyped(r, "u2", RGB, 257),
}


def assert_holds(path, rows):
    scan = read_scan(path)
    np.testing.assert_allclose(scan.points, xyz(rows))
    np.testing.assert_allclose(scan.colors * 255, np.stack([rows[n] for n in RGB], 1), atol=1e-3)
    np.testing.assert_array_equal([scan.instances, scan.labels], [rows["instance"], rows["label"]])


@pytest.mark.parametrize("options", [{}, {"text": True}, {"byte_order": ">"}], ids=str)
@pytest.mark.parametrize("way", SAVED)
def test_every_way_of_saving_gives_the_same_scan(way, options, tmp_path):
    save_vertices(tmp_path / "a.ply", SAVED[way](table()), **options)
    assert_holds(tmp_path / "a.ply", table())


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text.replace(b"\n", b"\r\n"),
        lambda text: b"\xef\xbb\xbf" + text,
        lambda text: text.replace(b"element", "comment Küche von Zoë\nelement".encode()),
        lambda text: text.replace(b"element", "comment Küche\nelement".encode("cp1252")),
        lambda text: text + b"\n\n",
        lambda text: text.replace(b"\n", b"  \n"),
    ],
    ids=["crlf", "bom", "utf-8 comment", "cp1252 comment", "blank lines", "trailing spaces"],
)
def test_text_as_editors_save_it(edit, tmp_path):
    path = tmp_path / "a.ply"
    save_vertices(path, table(), text=True)
    path.write_bytes(edit(path.read_bytes()))
    assert_holds(path, table())


@pytest.mark.parametrize("text", [False, True])
def test_polygons_become_triangles(text, tmp_path):
    faces = np.array([([0, 1, 2],), ([3, 4, 5, 6],), ([7, 8],)], [("vertex_indices", "O")])
    elements = [PlyElement.describe(table(), "vertex"), PlyElement.describe(faces, "face")]
    PlyData(elements, text=text).write(tmp_path / "a.ply")
    assert read_scan(tmp_path / "a.ply").faces.tolist() == [[0, 1, 2], [3, 4, 5], [3, 5, 6]]


@pytest.mark.parametrize("options", [{}, {"text": True}, {"byte_order": ">"}], ids=str)
@pytest.mark.parametrize("corners", [3, 4])
def test_faces_survive_being_written_back(corners, options, tmp_path):
    rows = np.arange(10 * corners).reshape(10, corners)
    faces = np.array([(row, 7) for row in rows], [("vertex_indices", "O"), ("flag", "u1")])
    elements = [PlyElement.describe(faces, "face"), PlyElement.describe(table(), "vertex")]
    PlyData(elements, comments=["kept"], **options).write(tmp_path / "a.ply")
    ply = load_ply(tmp_path / "a.ply")
    ply.text, ply.byte_order = False, "<"
    write_ply(tmp_path / "b.ply", ply)
    written = PlyData.read(tmp_path / "b.ply")
    np.testing.assert_array_equal(np.stack(written["face"]["vertex_indices"]), rows)
    assert (set(written["face"]["flag"]), written.comments) == ({7}, ["kept"])


@pytest.mark.parametrize("text", [False, True])
def test_any_truncation_is_refused_by_name(text, tmp_path):
    path = tmp_path / "a.ply"
    save_vertices(path, table(), text=text)
    whole = path.read_bytes()
    for length in np.random.default_rng(0).integers(len(whole) - 5, size=40):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match=r"a\.ply"):
            read_scan(path)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: text.replace(b"vertex 50", b"vertex 99999999999"), "header lists"),
        (lambda text: text.replace(b"float z", b"float w"), "no x, y and z"),
        (lambda text: text.replace(b"uchar label", b"uchar Instance"), "Rename or remove"),
        (lambda text: text.replace(b"uchar label", b"char label"), "whole numbers"),
    ],
)
def test_faults_are_named(edit, message, tmp_path):
    path = tmp_path / "a.ply"
    save_vertices(path, table())
    path.write_bytes(edit(path.read_bytes()))
    with pytest.raises(InputError, match=message):
        read_scan(path)


def test_files_from_real_tools(shared):
    for path in (shared / "data" / "ply").glob("*.ply"):
        if "empty" in path.name:
            with pytest.raises(InputError, match="no vertices"):
                read_scan(path)
        else:
            scan = read_scan(path)
            np.testing.assert_array_equal(scan.points, xyz(PlyData.read(path)["vertex"].data))
            assert (scan.colors is not None) == any(w in path.name for w in ("colour", "office"))
