"""A dataset of clips: one Omni3D file, or a folder with files for each split."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np

from perdure.components.clips.omni3d import Labels, read_labels
from perdure.components.datasets import layouts
from perdure.components.settings import EXTRA
from perdure.core.errors import InputError
from perdure.core.files import inside
from perdure.metrics.detections import Frames

HINT = "an Omni3D JSON file, or a folder with a train.json and a val.json"
_NAMED = re.compile(r"(?:.*[_.-])?(train|val|test)\.json", re.IGNORECASE)
_PUBLISHED = "Omni3D"
"""Omni3D keeps its files in this folder, and names its images from the one above."""


def _files(folder: Path) -> dict[Path, str]:
    paths = sorted([*folder.glob("*"), *folder.glob(f"{_PUBLISHED}/*")])
    named = {path: _NAMED.fullmatch(path.name) for path in paths if path.name[0] != "."}
    return {path: match[1].lower() for path, match in named.items() if match}


def is_clips(path: Path) -> bool:
    """A dataset of scans may have files of such names too, as 3RScan's scene graphs do."""
    named = path.suffix.lower() == ".json" if path.is_file() else bool(_files(path))
    return named and not layouts.is_dataset(path)


@dataclass
class ClipDataset:
    root: Path
    classes: dict[int, str]
    splits: dict[str, Labels]
    index: list[str]
    whole: bool = False
    """A single file is scored whole, whichever split is asked for."""
    notes: list[str] = field(default_factory=list)
    extra_root: Path | None = None

    @classmethod
    def open(cls, path: Path) -> Self:
        match, whole = _NAMED.fullmatch(path.name), path.is_file()
        files = {path: match[1].lower() if match else "val"} if whole else _files(path)
        root, classes = path.parent if whole else path, dict[int, str]()
        parts: dict[str, list[Labels]] = {}
        for file, split in files.items():
            labels, own = read_labels(file)
            classes = _merged(classes, own, file)
            parts.setdefault(split, []).append(labels)
        above = root.resolve().parent
        if not (root / labels.images[0].path).exists() and root.resolve().name == _PUBLISHED:
            root, files = above, {above / _PUBLISHED / file.name: "" for file in files}
        index = [file.relative_to(root).as_posix() for file in files]
        return cls(root, classes, {s: Labels.join(own) for s, own in parts.items()}, index, whole)

    def files(self) -> list[str]:
        images = (image for labels in self.splits.values() for image in labels.images)
        return list(dict.fromkeys([*self.index, *(name for i in images for name in i.files())]))

    def locate(self, name: str) -> Path:
        """Where one of `files` lies."""
        if self.extra_root is not None and name.startswith(f"{EXTRA}/"):
            return inside(self.extra_root, name.removeprefix(f"{EXTRA}/"))
        return inside(self.root, name)

    def split(self, name: str) -> Labels:
        if self.whole:
            return next(iter(self.splits.values()))
        if name not in self.splits:
            raise InputError(
                f"{self.root} has no {name}.json, only {', '.join(self.index)}. Add one, or "
                "choose another split."
            )
        return self.splits[name]

    def mixed(self, extra: "ClipDataset") -> Self:
        """With the training clips of another dataset, named as if in the folder `extra`."""
        prefix, labels = f"{EXTRA}/", extra.split("train")
        keys = {name.casefold(): key for key, name in self.classes.items()}
        classes = dict(self.classes)
        for name in extra.classes.values():
            classes.setdefault(keys.setdefault(name.casefold(), max(classes) + 1), name)
        renamed = [keys.get(extra.classes.get(k, "").casefold(), -1) for k in labels.boxes.labels]
        images = [
            replace(
                image,
                path=prefix + image.path,
                clip=prefix + image.clip,
                depth=image.depth and prefix + image.depth,
                instances=image.instances and prefix + image.instances,
            )
            for image in labels.images
        ]
        boxes = replace(labels.boxes, labels=np.array(renamed, int))
        train = Labels.join([self.split("train"), replace(labels, images=images, boxes=boxes)])
        index = [*self.index, *(prefix + name for name in extra.index)]
        splits = self.splits | {"train": train}
        return replace(self, classes=classes, splits=splits, index=index, extra_root=extra.root)


def _merged(classes: dict[int, str], own: dict[int, str], file: Path) -> dict[int, str]:
    for key in (key for key in own if classes.get(key, own[key]) != own[key]):
        raise InputError(
            f"{file} calls category {key} '{own[key]}', but another file calls it "
            f"'{classes[key]}'. Number the categories alike in all files."
        )
    merged = dict(sorted((classes | own).items()))
    if len(set(merged.values())) < len(merged):
        raise InputError(f"{file} has a category's name under a second id. Give each name one id.")
    return merged


def frames_of(labels: Labels) -> Frames:
    clips, images = labels.clips(), labels.images
    return Frames(
        [image.scene for image in images],
        np.repeat(np.arange(len(clips)), list(map(len, clips))),
        np.array([image.world_from_camera for image in images]),
        np.array([image.sparse for image in images]),
    )
