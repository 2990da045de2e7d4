"""A bundle's network, ready to segment prepared scans."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
from jaxtyping import Bool, Int

from perdure.components.bundle import Bundle
from perdure.components.scans.prepare import Prepared, in_one_frame
from perdure.components.segmentation.settings import SegmentationSettings
from perdure.core.errors import InputError
from perdure.core.records import Prediction
from perdure.metrics.similarity import temporal_similarity
from perdure.models.methods import METHODS
from perdure.models.rescene4d.network import ReScene4D


@dataclass(frozen=True)
class Segmentation:
    objects: Prediction
    """Best first, over superpoints and one last column that is never set."""
    columns: Int[np.ndarray, " n"]
    """The column of each vertex of the scans, joined in order."""
    similarities: np.ndarray

    def over_vertices(self) -> Prediction:
        masks: Bool[np.ndarray, "k n"] = self.objects.masks.take(self.columns, 1)
        return Prediction(masks, self.objects.scores, self.objects.labels)


class Segmenter:
    def __init__(self, bundle: Bundle, classes: Mapping[int, str] | None = None) -> None:
        """Objects are labelled with the keys of `classes`, or else with the model's own."""
        self.settings = cast(SegmentationSettings, bundle.settings)
        self.model = ReScene4D(self.settings.model, len(bundle.card.classes))
        load_weights(self.model, bundle.weights(), bundle)
        self.model.eval().to("cuda" if torch.cuda.is_available() else "cpu")
        self.method = METHODS[self.settings.model.method](self.model)
        own = dict(bundle.card.classes)
        self._keys = np.array(class_keys(own, classes or own))
        if classes and not self._keys.any():
            raise InputError(
                f"The model knows {', '.join(own.values())}, and none of those is a class of this "
                "dataset. Use a model that was trained on its classes."
            )

    def __call__(self, scans: Sequence[Prepared]) -> Segmentation:
        result = self.method.segment(in_one_frame(scans))
        labels = self._keys[result.objects.labels]
        kept = labels != 0
        masks = np.pad(result.objects.masks[kept], ((0, 0), (0, 1)))
        starts = np.cumsum([0, *(len(scan.cloud.owners) for scan in scans)])
        columns = [
            np.where(scan.superpoints < 0, starts[-1], scan.superpoints + start)
            for scan, start in zip(scans, starts, strict=False)
        ]
        evaluated = [i for scan in scans for i, label in scan.objects.tolist() if label]
        owners = np.concatenate([scan.cloud.owners for scan in scans])
        return Segmentation(
            Prediction(masks, result.objects.scores[kept], labels[kept]),
            np.concatenate(columns),
            temporal_similarity(
                result.features,
                owners * np.isin(owners, evaluated),
                np.repeat(np.arange(len(scans)), np.diff(starts)),
            ),
        )


def class_keys(own: Mapping[int, str], other: Mapping[int, str]) -> list[int]:
    """The key in `other` of each class of `own`, or 0.

    Classes are known by name, so renumbering them is harmless. While some names agree, a class
    that kept its key under a new name is taken as renamed.
    """
    by_name = {name.casefold(): key for key, name in other.items()}
    keys = [by_name.get(name.casefold(), 0) for name in own.values()]
    unclaimed = set(other).difference(keys) if any(keys) else set()
    return [key or (old if old in unclaimed else 0) for key, old in zip(keys, own, strict=True)]


def load_weights(model: ReScene4D, weights: Mapping[str, torch.Tensor], bundle: Bundle) -> None:
    wanted = {name: value.shape for name, value in model.state_dict().items()}
    given = {name: value.shape for name, value in weights.items()}
    if misfits := sorted({name for name, _ in wanted.items() ^ given.items()}):
        raise InputError(
            f"The weights in {bundle.folder} do not fit these model settings, starting with "
            f"{misfits[0]}. Use the settings that its bundle.json lists."
        )
    model.load_state_dict(weights)


def warm_start(model: ReScene4D, classes: Mapping[int, str], bundle: Bundle) -> None:
    """Load a bundle's weights. A class that it does not know keeps its fresh ones."""
    weights, fresh = bundle.weights(), model.state_dict()
    rows = {key: row for row, key in enumerate(classes)}
    keys = class_keys(dict(bundle.card.classes), classes)
    moves = [(old, rows[key]) for old, key in enumerate(keys) if key] + [(-1, -1)]
    old_rows, new_rows = map(list, zip(*moves, strict=True))
    for name in weights.keys() & fresh.keys():
        if name.split(".")[-2] == "classes" and weights[name].shape[1:] == fresh[name].shape[1:]:
            fresh[name][new_rows] = weights[name][old_rows]
            weights[name] = fresh[name]
    load_weights(model, weights, bundle)
