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
from perdure.components.weights import class_keys, load_weights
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
        self._keys = np.array([key or 0 for key in class_keys(own, classes or own)])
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
