import struct

import laspy
import numpy as np
import pytest
import trimesh
from PIL import Image
from pypcd4 import Encoding, PointCloud

from perdure.components.scans.formats import read_scan
from perdure.components.scans.obj import companions
from perdure.core.errors import InputError

RNG = np.random.default_rng(0)
POINTS, COLORS = (
    RNG.integers(-2000, 2000, (60, 3)) / 1000,
    RNG.integers(256, size=(60, 3), dtype="u1"),
)
SURVEY = np.array([512_345, 5_412_345, 300])


def las(path, points=POINTS, colors=COLORS):
    header = laspy.LasHeader(point_format=2)
    header.scales, header.offsets = [0.001] * 3, points[0].round()
    header.add_extra_dim(laspy.ExtraBytesParams("instance", "u8"))
    data = laspy.LasData(header)
    data.x, data.y, data.z = points.T
    data.red, data.green, data.blue = colors.T.astype("u2") * 257
    data.instance = np.arange(len(points))
    data.write(path)


def pcd(encoding):
    def write(path):
        packed = COLORS.astype("u4") @ np.array([2**16, 2**8, 1], "u4")
        cloud = PointCloud.from_xyzrgb_points(
            np.column_stack([POINTS.astype("f4"), packed.view("f4")])
        )
        cloud.save(path, encoding)

    return write


def text_pcd(kind, spell):
    def write(path):
        packed = COLORS.astype("u4") @ np.array([2**16, 2**8, 1], "u4")
        rows = (
            f"{x} {y} {z} {spell(rgb)}\n" for (x, y, z), rgb in zip(POINTS, packed, strict=True)
        )
        path.write_text(
            f"# .PCD v0.7\nVERSION 0.7\nFIELDS x y z rgb\nSIZE 4 4 4 4\nTYPE F F F {kind}\n"
            "COUNT 1 1 1 1\n"
            f"WIDTH 60\nHEIGHT 1\nVIEWPOINT 0 0 0 1 0 0 0\nPOINTS 60\nDATA ascii\n{''.join(rows)}"
        )

    return write


def textured(path):
    uv = np.column_stack([np.arange(60) / 59, np.full(60, 0.5)]).clip(1e-4, 1 - 1e-4)
    visual = trimesh.visual.TextureVisuals(uv, image=Image.fromarray(np.tile(COLORS, (3, 1, 1))))
    trimesh.Trimesh(
        POINTS, np.arange(60).reshape(-1, 3)[::-1], visual=visual, process=False
    ).export(path)


def painted(path):
    trimesh.Trimesh(
        POINTS, np.arange(60).reshape(-1, 3), vertex_colors=COLORS, process=False
    ).export(path)


WRITERS = {
    "a.las": las,
    "a.LAZ": las,
    "binary.pcd": pcd(Encoding.BINARY),
    "compressed.pcd": pcd(Encoding.BINARY_COMPRESSED),
    "float.pcd": text_pcd("F", lambda rgb: f"{rgb.view('f4'):.9g}"),
    "spelled.pcd": text_pcd("F", str),
    "whole.pcd": text_pcd("U", str),
    "textured.obj": textured,
    "textured.glb": textured,
    "painted.obj": painted,
    "painted.glb": painted,
    "cloud.glb": lambda path: trimesh.PointCloud(POINTS, COLORS).export(path),
    "cloud.obj": lambda path: trimesh.PointCloud(POINTS, COLORS).export(path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_gives_the_points_in_order_with_their_colours(name, tmp_path):
    WRITERS[name](tmp_path / name)
    scan = read_scan(tmp_path / name)
    np.testing.assert_allclose(scan.points, POINTS, atol=1e-6)
    np.testing.assert_allclose(scan.colors * 255, COLORS, atol=1e-3)


@pytest.mark.parametrize("name", [name for name in WRITERS if "obj" not in name])
def test_a_truncated_file_is_refused_by_name(name, tmp_path):
    WRITERS[name](path := tmp_path / name)
    whole = path.read_bytes()
    for share in (0, 0.05, 0.5, 0.8):
        path.write_bytes(whole[: int(share * len(whole))])
        with pytest.raises(InputError, match=name):
            read_scan(path)


@pytest.mark.parametrize("name", ["a.las", "a.laz"])
@pytest.mark.parametrize("count", [90_000_000, 4_000_000_000])
def test_a_lying_las_header_is_refused(name, count, tmp_path):
    las(path := tmp_path / name)
    content = bytearray(path.read_bytes())
    struct.pack_into("<I", content, 107, count)
    path.write_bytes(content)
    with pytest.raises(InputError, match=name):
        read_scan(path)


def test_survey_coordinates_keep_their_millimetres_and_unset_colour_is_none(tmp_path):
    las(tmp_path / "a.laz", POINTS + SURVEY, COLORS * 0)
    scan = read_scan(tmp_path / "a.laz")
    np.testing.assert_allclose(scan.points - SURVEY, POINTS, atol=1e-8)
    assert (scan.colors, scan.instances.tolist()) == (None, list(range(60)))


def test_an_obj_with_two_materials_seams_and_a_loose_vertex(tmp_path):
    for name, color in (("r", "red"), ("b", "blue")):
        Image.new("RGB", (4, 4), color).save(tmp_path / f"{name}.png")
    (tmp_path / "m.mtl").write_text("newmtl r\nmap_Kd r.png\nnewmtl b\nmap_Kd b.png\n")
    vertices = "".join(f"v {i} {i * i} 0\n" for i in range(8))
    faces = "usemtl r\nf 1/1 2/2 3/1 4/2\nusemtl b\nf 5/2 6/1 7/1\n"
    text = f"mtllib m.mtl\n{vertices}vt 0 0\nvt .5 .5\n{faces}"
    (tmp_path / "a.obj").write_text(text, newline="\r\n")
    scan = read_scan(tmp_path / "a.obj")
    assert (scan.points[:, 0].tolist(), len(scan.faces)) == (list(range(8)), 3)
    assert scan.colors[:7].tolist() == [[1, 0, 0]] * 4 + [[0, 0, 1]] * 3
    assert companions(tmp_path / "a.obj") == ["m.mtl", "r.png", "b.png"]
    for name in ("r.png", "b.png"):
        (tmp_path / name).unlink()
    assert read_scan(tmp_path / "a.obj").colors is None


QUAD = "v 0 0 0\nv 1 0 0\nv 1 1 0\nv 0 1 0\n"
CLEAN_OBJ = f"mtllib m.mtl\n{QUAD}vt 0 0\nvt 1 1\nusemtl Material #25\nf 1/1 2/1 3/2 4/2\n"


def save_obj(folder, text):
    Image.fromarray(COLORS[:4].reshape(2, 2, 3)).save(folder / "an image.png")
    (folder / "m.mtl").write_text("newmtl other\nnewmtl Material #25\n  MAP_KD an image.png\r\n")
    (folder / "a.obj").write_bytes(text.encode(errors="surrogateescape"))
    return folder / "a.obj"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("", ""),
        ("\n", "\r\n"),
        ("\n", "\r"),
        ("mtllib", "\ufeffmtllib"),
        ("mtllib", "# K\udcfcche\n#1 of 2\n\no K\udcfcche\nmtllib"),
        ("0\n", "0 # a note\n"),
        ("\nv ", " \n\t v \t "),
        ("v 1 1 0", "v +1.0 1e0 -.0 1"),
        ("vt 0 0", "vt 0"),
        ("2/1 ", "2/1 \\\n"),
        ("1/1 2/1 3/2 4/2\n", "-4/-2 -3/-2 -2/-1 -1/-1\nvt .5 .5"),
        ("f 1/1 2/1 3/2 4/2", "vn 0 0 1\nf 1/1/1 2/1/1 3/2/1\nl 1 2\nf 1//1 3//1 4/2/1"),
        ("usemtl Material #25\n", ""),
    ],
)
def test_an_obj_as_tools_save_it(old, new, tmp_path):
    scan = read_scan(save_obj(tmp_path, CLEAN_OBJ.replace(old, new)))
    assert scan.points.tolist() == [[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]]
    assert scan.faces.tolist() == [[0, 1, 2], [0, 2, 3]]
    np.testing.assert_allclose(scan.colors * 255, COLORS[[2, 2, 1, 1]], atol=1e-3)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("v 1 1 0", "v 1,5 1 0", "1,5"),
        ("v 1 1 0", "v 1 1", "line 4 lacks a coordinate"),
        ("4/2", "5/2", "line 9 names a vertex"),
        ("4/2", "0/2", "line 9 names a vertex"),
        ("4/2", "-5/2", "line 9 names a vertex"),
        ("4/2", "4/3", "line 9 names a texture coordinate"),
        (QUAD, "", "no vertices"),
    ],
)
def test_an_objs_faults_are_named(old, new, cause, tmp_path):
    with pytest.raises(InputError, match=rf"a\.obj.*{cause}"):
        read_scan(save_obj(tmp_path, CLEAN_OBJ.replace(old, new)))


def test_real_objs_agree_with_trimesh(shared):
    for path in (shared / "data" / "ycb").glob("*/*.obj"):
        scan, mesh = read_scan(path), trimesh.load_mesh(path, process=False)
        np.testing.assert_array_equal(scan.points[scan.faces], mesh.triangles)
        theirs = mesh.visual.to_color().vertex_colors[mesh.faces.ravel(), :3]
        vertices, first = np.unique(scan.faces, return_index=True)
        np.testing.assert_allclose(scan.colors[vertices] * 255, theirs[first], atol=1e-3)


def test_a_glbs_node_transforms_apply(tmp_path):
    scene = trimesh.Scene()
    for x in (0, 10):
        scene.add_geometry(
            trimesh.creation.box(), transform=trimesh.transformations.translation_matrix([x, 0, 0])
        )
    scene.export(tmp_path / "a.glb")
    scan = read_scan(tmp_path / "a.glb")
    assert (scan.points[:, 0].max(), scan.faces.max(), scan.colors) == (10.5, 15, None)


def test_an_unknown_format_lists_the_known_ones(tmp_path):
    with pytest.raises(InputError, match=r"\.laz"):
        read_scan(tmp_path / "a.e57")
