"""Training batches. Each depends on the seed and on its own number alone."""

from collections.abc import Mapping

import numpy as np
import torch
from numpy.random import Generator

from perdure.components.detection.frames import (
    UNKNOWN,
    PreparedFrames,
    as_floats,
    extent_of,
    lens_of,
    zoom_of,
)
from perdure.components.detection.settings import DetectionSettings
from perdure.core import boxes
from perdure.core.errors import InputError
from perdure.models.detany4d.config import FINE
from perdure.models.detany4d.records import Batch, Footage, Kind, Prompts, Targets

_MIRRORED = [1, 0, 3, 2, 5, 4, 7, 6]
_MIRROR = np.array([-1, 1, 1, 1], np.float32)
_Clip = dict[str, np.ndarray]


class Batches(torch.utils.data.Dataset[Batch]):
    def __init__(
        self, frames: PreparedFrames, classes: Mapping[int, str], settings: DetectionSettings
    ) -> None:
        self._frames, self._train, self._augment = frames, settings.train, settings.augment
        labels, names = frames.labels, [name.casefold() for name in classes.values()]
        for name in (name for name in settings.train.unseen if name.casefold() not in names):
            raise InputError(
                f"train.unseen has '{name}', which is no class. Choose from {', '.join(names)}."
            )
        unseen = {name.casefold() for name in settings.train.unseen}
        rows = {key: row for row, key in enumerate(classes) if names[row] not in unseen}
        self._classes = np.array([rows.get(key, -1) for key in labels.boxes.labels.tolist()], int)
        self._visible = (self._classes >= 0) & (boxes.area(labels.prompts) > 0)
        self._supervised = self._visible & ~labels.unlearned
        self.seen = np.isin(np.arange(len(classes)), self._classes[self._supervised])
        clips = [span for span in labels.clips() if self._supervised[labels.rows(span)].any()]
        if not clips:
            raise InputError(
                "No training clip has a box to learn. Check train.unseen and the labels."
            )
        self._clips = sorted(clips, key=len)
        self._lengths = np.array(list(map(len, self._clips)))

    def __getitem__(self, number: int) -> Batch:
        rng, train = np.random.default_rng([self._train.seed, number]), self._train
        longest = min(int(rng.choice(self._lengths)), train.frames)
        single = longest == 1 or rng.random() < self._augment.single_frames
        length = 1 if single else int(rng.integers(2, longest + 1))
        first = int(np.searchsorted(self._lengths, length))
        chosen = rng.integers(
            first, len(self._clips), round(train.batch_size * train.frames / length)
        )
        clips = [self._crop(self._clips[index], length, rng) for index in chosen]
        slots = max(1, *(clip["labels"].shape[1] for clip in clips))
        arrays = {}
        for name, example in clips[0].items():
            padded = name in ("corners", "rectangles", "labels", "visible", "supervised")
            shape = (length, slots, *example.shape[2:]) if padded else example.shape
            arrays[name] = np.zeros((len(clips), *shape), example.dtype)
            for row, clip in zip(arrays[name], clips, strict=True):
                row[:, : clip[name].shape[1]] = clip[name]
        prompts = Prompts(*map(torch.from_numpy, self._prompts(arrays, rng)))
        tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
        shares = [[self._augment.drop_intrinsics], [self._augment.drop_poses]]
        calibrated, posed = torch.from_numpy(rng.random((2, len(clips))) >= shares)
        del tensors["extents"]
        inputs, lenses, poses = (tensors.pop(name) for name in ("inputs", "lenses", "poses"))
        return Batch(Footage(inputs, lenses, poses, calibrated, posed), prompts, Targets(**tensors))

    def _crop(self, span: range, length: int, rng: Generator) -> _Clip:
        """Boxes grow from a clip's start, so half of the crops begin there."""
        labels, config = self._frames.labels, self._frames.config
        start = span.start + int(rng.integers(len(span) - length + 1)) * (
            length == 1 or rng.random() < 0.5
        )
        images, rows = (
            labels.images[start : start + length],
            labels.rows(range(start, start + length)),
        )
        own = rows.start + np.flatnonzero(self._visible[rows])
        # A box without an id is an object of its own.
        ids = np.where(labels.boxes.ids[own] < 0, -2 - own, labels.boxes.ids[own])
        names = np.unique(ids)
        if len(names) > self._train.objects:
            names = np.sort(rng.choice(names, self._train.objects, replace=False))
            own, ids = own[np.isin(ids, names)], ids[np.isin(ids, names)]
        at = labels.boxes.frames[own] - start, np.searchsorted(names, ids)
        records, sizes = self._frames.load(images), [(i.width, i.height) for i in images]
        poses = np.array([image.world_from_camera for image in images])
        slots = np.searchsorted(names, records["owners"])
        owned = np.append(names, 0)[slots] == records["owners"]
        owners = np.where(owned & (records["owners"] > 0), slots, -1)
        clip = {
            "inputs": as_floats(records["inputs"]),
            "lenses": np.array(
                [lens_of(i.intrinsics, s, config) for i, s in zip(images, sizes, strict=True)], "f4"
            ),
            "extents": np.array([extent_of(size, config) for size in sizes], "f4"),
            "poses": (np.linalg.inv(poses[0]) @ poses).astype("f4"),
            "depth": records["depth"].copy(),
            "owners": np.where(records["owners"] == UNKNOWN, -2, owners),
        }
        zooms = np.array([zoom_of(size, config) for size in sizes])
        for name, values in {
            "corners": labels.boxes.corners[own].astype("f4"),
            "rectangles": (labels.prompts[own] * zooms[at[0]]).astype("f4"),
            "labels": self._classes[own],
            "visible": self._visible[own],
            "supervised": self._supervised[own],
        }.items():
            clip[name] = np.zeros((length, len(names), *values.shape[1:]), values.dtype)
            clip[name][at] = values
        if config.sam is None and rng.random() < self._augment.flip and len(set(sizes)) == 1:
            _flip(clip)
        if config.sam is None and rng.random() < self._augment.recolor:
            mixing = np.eye(3)[rng.permutation(3)] * rng.uniform(0.7, 1.3, 3) + rng.normal(
                0, 0.12, (3, 3)
            )
            pixels = mixing.astype("f4") @ clip["inputs"].reshape(length, 3, -1)
            clip["inputs"] = pixels.reshape(clip["inputs"].shape)
        return clip

    def _prompts(self, batch: _Clip, rng: Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """An object has box prompts throughout, or one and then guesses, as in a stream."""
        augment, visible, true = self._augment, batch["visible"], batch["rectangles"]
        lot = rng.random((len(visible), 1, visible.shape[2]))
        first = visible & (visible.cumsum(1) == 1) & (rng.random(visible.shape) < 0.5)
        kinds = np.where((lot < augment.guesses + augment.points) & ~first, Kind.GUESS, Kind.BOX)
        kinds[(lot < augment.points) & visible & (visible.cumsum(1) == 1)] = Kind.POINT
        guessed, sizes = kinds == Kind.GUESS, np.tile(true[..., 2:] - true[..., :2], 2)
        spread = np.where(
            guessed, rng.uniform(0.02, 0.25, kinds.shape), augment.noise * rng.random(kinds.shape)
        )
        rectangles = true + sizes * spread[..., None] * rng.normal(size=true.shape)
        # Where a guessed object is out of view, the guess is of something else or of nothing.
        limits = np.tile(batch["extents"], 2)[:, :, None]
        middles, halves = rng.random((*kinds.shape, 2)), rng.uniform(0.03, 0.25, (*kinds.shape, 2))
        stray = np.concatenate([middles - halves, middles + halves], -1) * limits
        rectangles = np.where(visible[..., None], rectangles, stray).clip(0, limits)
        for clip, frame, slot in np.argwhere(kinds == Kind.POINT):
            cells = np.argwhere(batch["owners"][clip, frame] == slot)[:, ::-1]
            middle = true[clip, frame, slot].reshape(2, 2).mean(0)
            point = (rng.choice(cells) + 0.5) * FINE if len(cells) else middle
            rectangles[clip, frame, slot] = np.tile(point, 2)
        real = visible.any(1, keepdims=True)
        given = np.where(
            guessed, visible | (real & (rng.random(kinds.shape) < 0.5)), batch["supervised"]
        )
        return rectangles.astype("f4"), kinds, given


def _flip(clip: _Clip) -> None:
    width = int(clip["extents"][0, 0])
    for name, columns in (("inputs", width), ("depth", width // FINE), ("owners", width // FINE)):
        clip[name][..., :columns] = clip[name][..., columns - 1 :: -1]
    clip["lenses"][:, 2] = width - clip["lenses"][:, 2]
    clip["poses"] *= np.outer(_MIRROR, _MIRROR)
    clip["corners"] = clip["corners"][:, :, _MIRRORED] * _MIRROR[:3]
    clip["rectangles"][..., ::2] = width - clip["rectangles"][..., 2::-2]
