"""Following objects through frames as they come, in constant time and memory for each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from jaxtyping import Float
from scipy.optimize import linear_sum_assignment

from perdure.core import boxes
from perdure.models.baselines.smoothing import Kalman, Lifted
from perdure.models.detany4d.config import FINE
from perdure.models.detany4d.network import Decoded, DetAny4D, Sight
from perdure.models.detany4d.records import Footage, Kind, Past, Prompts

MAX_OBJECTS = 200
_SAME, _DUPLICATE, _SUPPRESSED = 0.25, 0.7, 0.4
_LEAST_PIXELS = 6


@dataclass(frozen=True)
class Prompt:
    rectangle: Float[np.ndarray, "4"]
    """In the pixels of the padded frame."""
    kind: Kind = Kind.BOX
    name: str | None = None


@dataclass(frozen=True)
class Detection:
    id: int
    label: int
    """The index of the class that the model takes it for."""
    name: str | None
    """What its prompt called it."""
    score: float
    rectangle: Float[np.ndarray, "4"]
    in_camera: boxes.Corners
    in_world: boxes.Corners


@dataclass(frozen=True)
class Step:
    detections: list[Detection]
    intrinsics: Float[np.ndarray, "3 3"]
    world_from_camera: Float[np.ndarray, "4 4"]


@dataclass
class _Track:
    kalman: Kalman
    lifted: Lifted = field(default_factory=Lifted)
    name: str | None = None
    votes: np.ndarray | float = 0.0
    missed: int = 0
    last: Detection | None = None
    margin: np.ndarray | float = 0.0
    """From the outline of its last box to its last rectangle."""


def camera_matrix(lens: Sequence[float] | np.ndarray) -> Float[np.ndarray, "3 3"]:
    return np.array([[lens[0], 0, lens[2]], [0, lens[1], lens[3]], [0, 0, 1]], float)


class Stream:
    def __init__(self, model: DetAny4D, *, follow: bool, discover: bool, first_id: int = 1) -> None:
        """`follow` keeps an object without further prompts, and `discover` picks up new ones."""
        self._model, self._config = model, model.config
        self._follow, self._discover, self._next_id = follow, discover, first_id
        self.past = Past(model.config.window)
        self._tracks: dict[int, _Track] = {}
        self._slots: list[int] = []

    @torch.inference_mode()
    def step(
        self,
        footage: Footage,
        extent: Sequence[float],
        prompts: Mapping[int, Prompt],
        proposals: Sequence[Prompt] | None = None,
    ) -> Step:
        """One frame, of which `extent` is not padding. `proposals` replace the model's own."""
        sight = self._model.look(footage, self.past)
        intrinsics = camera_matrix(sight.geometry.intrinsics[0, 0].tolist())
        pose = sight.geometry.world_from_camera[0, 0].double().cpu().numpy()
        limits = np.tile(extent, 2)

        def outline(in_world: boxes.Corners) -> np.ndarray:
            in_camera = boxes.moved(np.linalg.inv(pose), in_world)
            return np.asarray(np.nan_to_num(boxes.outline(intrinsics, in_camera)).clip(0, limits))

        asked = dict(prompts)
        for id_, track in self._tracks.items() if self._follow else ():
            if id_ not in asked and track.last is not None:
                expected = outline(track.last.in_world)
                guess = (expected + track.margin).clip(0, limits)
                if min(boxes.area(expected), boxes.area(guess)) > _LEAST_PIXELS:
                    asked[id_] = Prompt(guess, Kind.GUESS)
        self._next_id = max([self._next_id, *(id_ + 1 for id_ in prompts)])
        if self._follow:
            self._associate(asked, self._propose(sight, limits) if proposals is None else proposals)
        decoded = self._decode(sight, asked)
        detections = self._accept(sight, decoded, asked, intrinsics, pose, limits)
        for track in self._tracks.values():
            track.missed += 1
        for found in detections:
            track = self._tracks[found.id]
            track.last, track.missed = found, 0
            track.margin = found.rectangle - outline(found.in_world) if self._follow else 0.0
        self._tracks = {
            id_: track
            for id_, track in self._tracks.items()
            if track.last is not None and track.missed <= self._config.patience
        }
        return Step(detections, intrinsics, pose)

    def _propose(self, sight: Sight, limits: np.ndarray) -> list[Prompt]:
        scores = sight.objectness[0, 0].sigmoid().cpu().numpy()
        rows = np.flatnonzero(scores > self._config.threshold)
        rectangles = sight.proposed[0, 0].cpu().numpy()[rows].clip(0, limits)
        scores, ious = scores[rows], boxes.rectangle_iou(rectangles, rectangles)
        proposals, free = [], boxes.area(rectangles) > _LEAST_PIXELS
        for row in (row for row in np.argsort(-scores) if free[row]):
            group = free & (ious[row] > _SUPPRESSED)
            proposals.append(Prompt(np.average(rectangles[group], 0, scores[group]), Kind.GUESS))
            free &= ~group
        return proposals

    def _associate(self, asked: dict[int, Prompt], proposals: Sequence[Prompt]) -> None:
        """A proposal corrects the guess that it overlaps, or else may start an object."""
        ids = list(asked)
        held, new = (
            np.reshape([p.rectangle for p in own], (-1, 4)) for own in (asked.values(), proposals)
        )
        ious = boxes.rectangle_iou(held, new)
        within = ((held[:, None, :2] >= new[:, :2]) & (held[:, None, 2:] <= new[:, 2:])).all(-1)
        ious = np.where((boxes.area(held) == 0)[:, None], within, ious)
        for row, column in zip(*linear_sum_assignment(ious, maximize=True), strict=True):
            if ious[row, column] > _SAME and asked[ids[row]].kind == Kind.GUESS:
                asked[ids[row]] = Prompt((held[row] + 2 * new[column]) / 3, Kind.GUESS)
        for column in np.flatnonzero((ious <= _SAME).all(0)).tolist() if self._discover else ():
            if len(self._tracks.keys() | asked.keys()) < MAX_OBJECTS:
                asked[self._next_id] = proposals[column]
                self._next_id += 1

    def _decode(self, sight: Sight, asked: Mapping[int, Prompt]) -> Decoded:
        for id_ in (id_ for id_ in asked if id_ not in self._tracks):
            self._tracks[id_] = _Track(Kalman(self._config.kalman_noise), name=asked[id_].name)
        before = {id_: slot for slot, id_ in enumerate(self._slots, 1)}
        # An object that has not been seen within the window has no past, and needs no slot.
        window = self._config.window
        slots = [id_ for id_, t in self._tracks.items() if id_ in asked or t.missed < window]
        if slots != self._slots:
            self.past.keep([0, *(before.get(id_, -1) for id_ in slots)])
            self._slots = slots
        own = [asked.get(id_, Prompt(np.zeros(4))) for id_ in slots]
        columns = (
            np.array([prompt.rectangle for prompt in own], np.float32).reshape(-1, 4),
            np.array([prompt.kind for prompt in own], int),
            np.array([id_ in asked for id_ in slots], bool),
        )
        tensors = (
            torch.as_tensor(column, device=sight.image.device)[None, None] for column in columns
        )
        return self._model.decode(sight, Prompts(*tensors), self.past)

    def _accept(
        self,
        sight: Sight,
        decoded: Decoded,
        asked: Mapping[int, Prompt],
        intrinsics: np.ndarray,
        pose: np.ndarray,
        limits: np.ndarray,
    ) -> list[Detection]:
        outputs = (decoded.shapes.corners(), decoded.rectangles, decoded.presence.sigmoid())
        corners, rectangles, presence = (v[0, 0].double().cpu().numpy() for v in outputs)
        outputs = (decoded.quality.sigmoid(), decoded.log_spread.exp(), decoded.classes.softmax(-1))
        quality, spread, classes = (v[0, 0].double().cpu().numpy() for v in outputs)
        rectangles = rectangles.clip(0, limits)
        ious, detections, taken = boxes.rectangle_iou(rectangles, rectangles), [], list[int]()
        guessed = {
            slot: asked[i].kind == Kind.GUESS for slot, i in enumerate(self._slots) if i in asked
        }
        for slot in sorted(guessed, key=guessed.__getitem__):
            sure, id_ = presence[slot] if guessed[slot] else 1.0, self._slots[slot]
            if guessed[slot] and (
                sure < self._config.threshold or (ious[slot, taken] > _DUPLICATE).any()
            ):
                continue
            taken.append(slot)
            track, box = self._tracks[id_], boxes.moved(pose, corners[slot])
            if self._config.method == "kalman":
                box = track.kalman.update(box, spread[slot] * np.linalg.norm(corners[slot].mean(0)))
            elif self._config.method == "lifted":
                points = _lift(sight, decoded.masks[0, 0, slot], intrinsics)
                lifted = track.lifted.update(boxes.moved(pose, points), box[0] - box[3])
                box = box if lifted is None else lifted
            track.votes = track.votes + classes[slot]
            label, score = int(np.argmax(track.votes)), float(sure * quality[slot])
            in_camera = boxes.moved(np.linalg.inv(pose), box)
            detections.append(
                Detection(id_, label, track.name, score, rectangles[slot], in_camera, box)
            )
        return detections


def _lift(sight: Sight, mask: torch.Tensor, intrinsics: np.ndarray) -> np.ndarray:
    depth = sight.geometry.log_depth[0, 0].exp().cpu().numpy()
    directions = boxes.rays(np.diag([1 / FINE, 1 / FINE, 1]) @ intrinsics, *depth.shape[::-1])
    return np.asarray((directions * depth[..., None])[(mask > 0).cpu().numpy()])
