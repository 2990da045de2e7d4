"""From the network's logits to objects, as masks over superpoints."""

from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float, Int
from lightning_utilities import apply_to_collection

from perdure.core.errors import PerdureError
from perdure.core.records import Prediction, Sample
from perdure.models.rescene4d.batch import collate
from perdure.models.rescene4d.linking import find_segments, link_segments
from perdure.models.rescene4d.network import ReScene4D


@dataclass(frozen=True)
class Segmented:
    objects: Prediction
    """Best first, over the superpoints of all stages in order. Labels are class indices."""
    features: Float[np.ndarray, "s d"]
    stages: Int[np.ndarray, " s"]


@torch.inference_mode()
def segment(model: ReScene4D, sample: Sample) -> Segmented:
    """Segment one sequence with a model in evaluation mode."""
    config, device = model.config, model.classes.weight.device
    batch = collate([sample], config)
    sizes, stages = batch.superpoints.sizes[0].numpy(), batch.superpoints.stages[0].numpy()
    batch = apply_to_collection(batch, torch.Tensor, lambda tensor: tensor.to(device))
    # Anchors must reach every object of every scan, also in scenes larger than those trained on.
    anchors = max(config.decoder.queries * len(sample.clouds), min(len(sizes) // 6, 512))
    output = model(batch, anchors)
    if not (output.classes.isfinite().all() and output.masks.isfinite().all()):
        raise PerdureError("The model's output is not finite. Retrain it with a lower train.lr.")
    classes = output.classes[-1, 0].softmax(-1)[:, :-1].cpu().numpy()
    masks = output.masks[-1, 0].sigmoid().cpu().numpy()
    if model.pairing is not None and output.anchors is not None:
        segments = find_segments(
            classes, masks, output.anchors.rows[0].cpu().numpy(), sizes, stages
        )
        parts = torch.from_numpy(segments.parts).to(device)
        logits = model.pairing(output.features, batch.superpoints, parts[None])[0].cpu().numpy()
        objects = link_segments(segments, logits, len(sample.clouds))
    else:
        objects = rank_objects(classes, masks, sizes, config.top_k)
    order = np.argsort(-objects.scores, kind="stable")
    objects = Prediction(objects.masks[order], objects.scores[order], objects.labels[order])
    return Segmented(objects, output.features[0].cpu().numpy(), stages)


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
