"""What the network saw in each scan: disjoint segments, ready to be given identities."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Int
from lightning_utilities import apply_to_collection
from torch import Tensor

from perdure.core.errors import PerdureError
from perdure.core.records import Cloud, Prediction, Sample
from perdure.models.rescene4d.batch import Batch, collate
from perdure.models.rescene4d.network import Output, ReScene4D

_MIN_OBJECTNESS = 0.3
_SAME_OBJECT_IOU = 0.4


@dataclass(frozen=True)
class View:
    """The `n` segments of one scan of `s` superpoints."""

    parts: Bool[np.ndarray, "n s"]
    areas: Float[np.ndarray, " n"]
    classes: Float[np.ndarray, "n c"]
    quality: Float[np.ndarray, " n"]
    """The soft IoU of a segment with its own mask."""
    descriptors: Float[np.ndarray, "n d"]
    """What the memory keeps, to know a segment again."""
    features: Float[np.ndarray, "s f"]
    claims: Bool[np.ndarray, "_ _"] | None = None
    """Masks that tie this scan to the one before. What they cover depends on the method."""


class Pass:
    """One run of the network over some scans together, as probabilities on the host."""

    def __init__(
        self, model: ReScene4D, clouds: Sequence[Cloud], carried: Tensor | None = None
    ) -> None:
        self.config, device = model.config, model.classes.weight.device
        batch = collate([Sample(clouds)], self.config)
        self.sizes: np.ndarray = batch.superpoints.sizes[0].numpy()
        self.stages: np.ndarray = batch.superpoints.stages[0].numpy()
        self.batch: Batch = apply_to_collection(batch, Tensor, lambda tensor: tensor.to(device))
        # Anchors must reach every object, also in scenes larger than those trained on.
        anchors = max(self.config.decoder.queries * len(clouds), min(len(self.sizes) // 6, 512))
        carried = None if carried is None else carried[None].to(device)
        self.output: Output = model(self.batch, anchors, carried)
        if not (self.output.classes.isfinite().all() and self.output.masks.isfinite().all()):
            raise PerdureError(
                "The model's output is not finite. Retrain it with a lower train.lr."
            )
        own = self.output.masks.shape[2] - (0 if carried is None else carried.shape[1])
        masks = self.output.masks[-1, 0].sigmoid().cpu().numpy()
        self.masks, self.carried_masks = masks[:own], masks[own:]
        self.classes = self.output.classes[-1, 0, :own].softmax(-1)[:, :-1].cpu().numpy()
        self.features = self.output.features[0].cpu().numpy()

    def ranked(self) -> Prediction:
        return rank_objects(self.classes, self.masks, self.sizes, self.config.top_k)

    def segments(self, stage: int) -> tuple[Float[np.ndarray, "n q"], Bool[np.ndarray, "n all"]]:
        """One stage's segments: the share of each query in them, and their superpoints."""
        speakers = np.ones(len(self.masks), bool)
        if self.output.anchors is not None:
            speakers = self.stages[self.output.anchors.rows[0].cpu().numpy()] == stage
        return find_segments(
            self.classes, self.masks, speakers, self.sizes * (self.stages == stage)
        )

    def view(
        self,
        votes: Float[np.ndarray, "n q"],
        parts: Bool[np.ndarray, "n all"],
        columns: Int[np.ndarray, " s"],
    ) -> View:
        """The segments over some superpoints, each described by its mean features."""
        masks, parts = votes @ self.masks[:, columns], parts[:, columns]
        sizes, features = self.sizes[columns], self.features[columns]
        areas, agreed = parts @ sizes, (masks * parts) @ sizes
        quality = agreed / (areas + masks @ sizes - agreed)
        means = parts * sizes @ features / areas[:, None]
        return View(parts, areas, votes @ self.classes, quality, means, features)


def rank_objects(
    classes: Float[np.ndarray, "q c"],
    masks: Float[np.ndarray, "q s"],
    sizes: Float[np.ndarray, " s"],
    most: int,
) -> Prediction:
    """Mask3D's rule: the likeliest pairs of query and class, scored with the mask's confidence."""
    inside = masks > 0.5
    confidence = (masks * inside) @ sizes / np.maximum(inside @ sizes, 1)
    best = np.argsort(-classes.ravel(), kind="stable")[:most]
    queries, labels = np.divmod(
        best[(inside @ sizes)[best // classes.shape[1]] > 0], classes.shape[1]
    )
    return Prediction(inside[queries], classes[queries, labels] * confidence[queries], labels)


def find_segments(
    classes: np.ndarray, masks: np.ndarray, speakers: np.ndarray, sizes: np.ndarray
) -> tuple[Float[np.ndarray, "n q"], np.ndarray]:
    """Disjoint segments from the `speakers` among the queries, over superpoints that have size."""
    objectness = classes.sum(1)
    inside = (masks > 0.5) & (sizes > 0)
    weighted = inside * sizes
    areas = weighted.sum(1)
    shared = weighted @ inside.T
    iou = shared / np.maximum(areas[:, None] + areas - shared, 1)
    sureness = objectness * (masks * weighted).sum(1) / np.maximum(masks @ sizes, 1e-6)
    free = speakers & (objectness > _MIN_OBJECTNESS) & (areas > 0)
    clusters = []
    while free.any():
        # The mask that most others agree with speaks for its object.
        leader = np.where(free, sureness * (iou**2 @ (free * sureness)), -1).argmax()
        members = free & (iou[leader] > _SAME_OBJECT_IOU)
        clusters.append(members * sureness / (members @ sureness))
        free &= ~members
    votes = np.array(clusters, np.float32).reshape(len(clusters), len(masks))

    mean = votes @ masks * (sizes > 0)
    while len(votes):
        parts = (np.arange(len(votes))[:, None] == mean.argmax(0)) & (mean > 0.4)
        # A cluster that loses most of its mask to others was a blend or a piece of them.
        kept = parts @ sizes / np.maximum((mean > 0.4) @ sizes, 1)
        if kept.min() > 0.5:
            return votes, parts
        votes, mean = (np.delete(rows, kept.argmin(), 0) for rows in (votes, mean))
    return votes, np.zeros((0, len(sizes)), bool)
