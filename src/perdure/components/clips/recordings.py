"""Real RGB-D recordings: 3RScan's sequences, ScanNet's exported frames, and ARKitScenes."""

import io
import re
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from perdure.components.clips.labelling import Thing, View, points_of, within
from perdure.components.clips.pictures import nearest, read_color, read_integers, scaled
from perdure.components.clips.render import Surface, World
from perdure.components.datasets import nyu40, rscan
from perdure.components.scans.formats import load_scan_file
from perdure.components.scans.ply import scan_of, vertex_table
from perdure.core import boxes
from perdure.core.errors import InputError
from perdure.core.geometry import rigid, rotation

RSCAN_BOXES, ARKIT_BOXES = "semseg.v2.json", "_3dod_annotation.json"
_POSE_GAP, _LENS_GAP = 0.005, 0.0011


@dataclass(frozen=True)
class Shot:
    color: Image.Image
    depth: np.ndarray
    """In metres, over the same field of view as the colour."""
    intrinsics: np.ndarray
    """Of the colour."""
    world_from_camera: np.ndarray


def views_of(
    shots: Iterable[Shot], things: Mapping[int, Thing], mesh: World | None, side: int
) -> Iterator[View]:
    """Shots at most `side` across, upright, with instances from a mesh or else from the boxes."""
    turns = None
    for shot in shots:
        factor = min(side / max(shot.color.size), 1)
        size = round(shot.color.width * factor), round(shot.color.height * factor)
        # These datasets put whole coordinates at a pixel's centre.
        centred = shot.intrinsics + np.array([[0, 0, 0.5], [0, 0, 0.5], [0, 0, 0]])
        lens, pose = scaled(centred, shot.color.size, size), shot.world_from_camera
        color, depth = np.asarray(shot.color.resize(size)), nearest(shot.depth, *size)
        if turns is None:
            turns = int(
                np.argmin([(pose[:3, :3] @ rotation(2, k * np.pi / 2))[2, 1] for k in range(4)])
            )
        for _ in range(turns):
            (fx, _, cx), (_, fy, cy) = lens[:2]
            lens = np.array([[fy, 0, cy], [0, fx, depth.shape[1] - cx], [0, 0, 1]])
            color, depth = np.rot90(color), np.rot90(depth)
            pose = pose @ rigid(rotation(2, np.pi / 2), np.zeros(3))
        if mesh is None:
            instances = _inside(points_of(depth, lens, pose), things) * (depth > 0)
        else:
            instances = mesh.render(lens, pose, (depth.shape[1], depth.shape[0])).instances
        yield View(color, depth, instances, lens, pose)


def _inside(points: np.ndarray, things: Mapping[int, Thing]) -> np.ndarray:
    """The smallest box that holds each point. Its lowest part is the floor's."""
    instances = np.zeros(points.shape[:2], np.int32)
    volumes = {i: abs(np.linalg.det(boxes.halves_of(t.corners))) for i, t in things.items()}
    for id_ in sorted(things, key=lambda id_: -volumes[id_]):
        local = within(things[id_].corners, points)
        instances[(np.abs(local) <= 1.03).all(-1) & (local[..., 1] < 0.92)] = id_
    return instances


def _oriented(box: Mapping[str, Any]) -> boxes.Corners:
    """A box of 3RScan or ARKitScenes, with its axes reordered so that y points most nearly down."""
    halves = (
        np.reshape(box["normalizedAxes"], (3, 3))
        * np.maximum(box["axesLengths"], 0.01)[:, None]
        / 2
    )
    upright = int(np.abs(np.reshape(box["normalizedAxes"], (3, 3))[:, 2]).argmax())
    halves = np.roll(halves, 1 - upright, 0)
    halves[1] *= -np.sign(halves[1, 2])
    halves[2] *= np.sign(np.linalg.det(halves))
    return boxes.corners_of(np.array(box["centroid"], float), halves)


def _numbers(text: str, *shape: int) -> np.ndarray:
    # ScanNet writes a lost pose as -inf, or on Windows as -1.#INF.
    return np.array([np.nan if "#" in word else float(word) for word in text.split()]).reshape(
        shape
    )


@contextmanager
def _parsing(folder: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, KeyError, ValueError, TypeError, IndexError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{folder} is incomplete or damaged ({error!r}). Download it again."
        ) from error


def has_sequence(folder: Path) -> bool:
    frames = (folder / "sequence.zip").is_file() or (folder / "sequence").is_dir()
    return frames and (folder / RSCAN_BOXES).is_file()


def rscan_labels(folder: Path) -> tuple[dict[int, Thing], World | None]:
    with _parsing(folder):
        groups = nyu40.read_key(folder / RSCAN_BOXES, "segGroups")
        things = {int(g["objectId"]): Thing(g["label"], _oriented(g["obb"])) for g in groups}
        if not (path := folder / rscan.LABELS).is_file():
            return things, None
        ply = load_scan_file(path)
        scan, owners = scan_of(ply, path, labelled=False), vertex_table(ply, path)["objectId"]
        if scan.faces is None:
            return things, None
        triangles = scan.points[scan.faces]
        return things, World([Surface(triangles, owners[scan.faces[:, 0]], 0 * triangles)])


def rscan_shots(folder: Path, every: int) -> Iterator[Shot]:
    with _parsing(folder), ExitStack() as stack:
        source: Any = folder / "sequence"
        if not source.is_dir():
            source = zipfile.Path(stack.enter_context(zipfile.ZipFile(folder / "sequence.zip")))
            source = source / "sequence" if (source / "sequence/").exists() else source
        lines = (source / "_info.txt").read_text(encoding="utf-8-sig").splitlines()
        info = {key.strip(): value for key, _, value in (line.partition("=") for line in lines)}
        lens = _numbers(info["m_calibrationColorIntrinsic"], 4, 4)[:3, :3]
        names = sorted(file.name for file in source.iterdir() if file.name.endswith(".pose.txt"))
        for stem in (name.removesuffix("pose.txt") for name in names[::every]):
            pose = _numbers((source / f"{stem}pose.txt").read_text(encoding="utf-8-sig"), 4, 4)
            color, depth = (
                (folder / "sequence" / name, io.BytesIO((source / name).read_bytes()))
                for name in (f"{stem}color.jpg", f"{stem}depth.pgm")
            )
            if np.isfinite(pose).all():
                yield Shot(
                    read_color(*color),
                    read_integers(*depth) / float(info["m_depthShift"]),
                    lens,
                    pose,
                )


def has_frames(folder: Path) -> bool:
    return all((folder / name).is_dir() for name in ("color", "depth", "pose"))


def scannet_shots(folder: Path, every: int) -> Iterator[Shot]:
    with _parsing(folder):
        home = folder / "intrinsic" if (folder / "intrinsic").is_dir() else folder
        lens = _numbers((home / "intrinsic_color.txt").read_text("utf-8-sig"), 4, 4)[:3, :3]
        poses = [path for path in (folder / "pose").glob("*.txt") if path.stem.isdecimal()]
        for path in sorted(poses, key=lambda path: int(path.stem))[::every]:
            if np.isfinite(pose := _numbers(path.read_text("utf-8-sig"), 4, 4)).all():
                depth = read_integers(folder / "depth" / f"{path.stem}.png") / 1000
                yield Shot(read_color(folder / "color" / f"{path.stem}.jpg"), depth, lens, pose)


def arkit_videos(root: Path) -> list[Path]:
    patterns = (f"{'*/' * depth}*{ARKIT_BOXES}" for depth in range(4))
    return sorted(path.parent for pattern in patterns for path in root.glob(pattern))


def arkit_things(folder: Path) -> dict[int, Thing]:
    with _parsing(folder):
        entries = nyu40.read_key(next(folder.glob(f"*{ARKIT_BOXES}")), "data")
        return {
            id_: Thing(entry["label"], _oriented(entry["segments"]["obbAligned"]))
            for id_, entry in enumerate(entries, 1)
        }


def arkit_shots(folder: Path, every: int) -> Iterator[Shot]:
    from scipy.spatial.transform import Rotation

    def by_time(name: str) -> dict[float, Path]:
        stamped = ((re.search(r"_(\d+\.\d+)$", p.stem), p) for p in (frames / name).iterdir())
        return dict(sorted((float(match[1]), path) for match, path in stamped if match))

    with _parsing(folder):
        frames = next(folder.glob("*_frames"), folder)
        path = _numbers((frames / "lowres_wide.traj").read_text("utf-8-sig"), -1, 7)
        colors, lenses = by_time("lowres_wide"), by_time("lowres_wide_intrinsics")
        times, posed = np.array(list(lenses)), 0
        for time, file in colors.items():
            row, lens = np.abs(path[:, 0] - time).argmin(), times[np.abs(times - time).argmin()]
            if abs(path[row, 0] - time) > _POSE_GAP or abs(lens - time) > _LENS_GAP:
                continue
            posed += 1
            if (posed - 1) % every == 0:
                _, _, fx, fy, cx, cy = _numbers(lenses[lens].read_text("utf-8-sig"), 6)
                camera_from_world = rigid(
                    Rotation.from_rotvec(path[row, 1:4]).as_matrix(), path[row, 4:]
                )
                yield Shot(
                    read_color(file),
                    read_integers(frames / "lowres_depth" / file.name) / 1000,
                    np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]]),
                    np.linalg.inv(camera_from_world),
                )
