"""ReScene4D's losses. Every layer's prediction is matched and supervised."""

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Int
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from perdure.core.records import NO_CLASS
from perdure.models.rescene4d.anchors import Anchors
from perdure.models.rescene4d.batch import Batch
from perdure.models.rescene4d.config import LossConfig
from perdure.models.rescene4d.network import Output, ReScene4D
from perdure.models.rescene4d.pairing import PairingHead, partner_log_probabilities

_MAX_COSINE = 0.99999


def supervise(
    model: ReScene4D, output: Output, batch: Batch, carried: Int[Tensor, "b k"] | None = None
) -> tuple[dict[str, Tensor], Int[Tensor, "b q"]]:
    """The weighted terms whose sum is the loss, and each query's target in the last layer.

    `carried` fixes the targets of the last queries, which came from an earlier pass.
    """
    config, own = model.config, slice(model.config.decoder.queries)
    superpoints, weights = batch.superpoints, config.loss
    with torch.autocast(batch.features.device.type, enabled=False):
        classes, masks = output.classes.float(), output.masks.float()
        columns = torch.arange(batch.classes.shape[1], device=masks.device)
        truth = (superpoints.targets[:, None] == columns[:, None]).float()
        terms: dict[str, Tensor] = {}
        if output.anchors is None:
            importance = superpoints.valid.float()
            bce, dice = mask_costs(masks, truth, importance)
            assigned = hungarian(
                classes[:, :, own],
                bce[:, :, own],
                dice[:, :, own],
                batch.classes,
                truth.any(-1),
                weights,
            )
        else:
            # Larger superpoints matter more to IoU, but small ones mark where objects end.
            importance = superpoints.sizes.sqrt()
            importance = importance / importance.sum(1, True) * superpoints.valid.sum(1, True)
            bce, dice = mask_costs(masks, truth, importance)
            assigned = superpoints.targets.gather(1, output.anchors.rows).expand(len(masks), -1, -1)
            terms |= _anchor_losses(output.anchors, batch, truth, importance)
        if carried is not None:
            assigned = torch.cat([assigned, carried.expand(len(masks), -1, -1)], -1)

        matched = assigned >= 0
        share = matched / matched.sum(-1, True).clamp(min=1) / masks.shape[1]
        chosen = assigned.clamp(min=0)[..., None]
        terms["bce"] = weights.bce * (bce.gather(-1, chosen)[..., 0] * share).sum()
        terms["dice"] = weights.dice * (dice.gather(-1, chosen)[..., 0] * share).sum()
        by_layer = [
            _class_loss(logits, targets, batch.classes, weights.no_object)
            for logits, targets in zip(classes, assigned, strict=True)
        ]
        terms["classes"] = weights.classes * torch.stack(by_layer).sum()
        if config.contrastive:
            terms["contrastive"] = weights.contrastive * contrastive_loss(
                output.features.float(), superpoints.targets, superpoints.valid
            )
        if model.pairing is not None:
            terms["pairing"] = 2 * _pairing_loss(
                model.pairing, output.features.float(), batch, truth
            )
    return terms, assigned[-1]


def mask_costs(
    masks: Float[Tensor, "layers b q s"],
    truth: Float[Tensor, "b g s"],
    importance: Float[Tensor, "b s"],
) -> tuple[Float[Tensor, "layers b q g"], Float[Tensor, "layers b q g"]]:
    """Binary cross-entropy and Dice loss of every query against every target."""
    # The last column weighs all superpoints, which gives each mask's own sum in the same product.
    weighted = torch.cat([truth * importance[:, None], importance[:, None]], 1).mT
    sizes = weighted.sum(1, keepdim=True)
    bce = (F.softplus(masks) @ weighted[..., -1:] - masks @ weighted[..., :-1]) / sizes[..., -1:]
    overlap = masks.sigmoid() @ weighted
    dice = 1 - (2 * overlap[..., :-1] + 1) / (overlap[..., -1:] + sizes[..., :-1] + 1)
    return bce, dice


@torch.no_grad()
def hungarian(
    classes: Float[Tensor, "layers b q c+1"],
    bce: Float[Tensor, "layers b q g"],
    dice: Float[Tensor, "layers b q g"],
    true_classes: Int[Tensor, "b g"],
    real: Bool[Tensor, "b g"],
    weights: LossConfig,
) -> Int[Tensor, "layers b q"]:
    """The target of each query in the cheapest one-to-one assignment, or -1."""
    wanted = true_classes[:, None].expand_as(bce)
    likelihood = classes.softmax(-1).gather(-1, wanted.clamp(min=0)).where(wanted != NO_CLASS, 1)
    costs = weights.bce * bce + weights.dice * dice - weights.classes * likelihood
    # A diverged step is reported from its loss; the solver would fail first, and obscurely.
    on_host = costs.nan_to_num(0, 0, 0).cpu().numpy()
    assigned = torch.full(costs.shape[:-1], -1).numpy()
    for sequence, count in enumerate(real.sum(1).tolist()):
        for layer, cost in enumerate(on_host[:, sequence, :, :count]):
            queries, targets = linear_sum_assignment(cost)
            assigned[layer, sequence, queries] = targets
    return torch.from_numpy(assigned).to(costs.device)


def _class_loss(
    logits: Float[Tensor, "b n c+1"],
    targets: Int[Tensor, "b n"],
    true_classes: Int[Tensor, "b g"],
    no_object: float,
    importance: Tensor | float = 1.0,
) -> Tensor:
    """Weighted cross-entropy. A target without a class adds nothing."""
    labels = true_classes.gather(1, targets.clamp(min=0)).where(targets >= 0, logits.shape[-1] - 1)
    weights = torch.where(targets >= 0, 1.0, no_object) * (labels != NO_CLASS) * importance
    surprise = -logits.log_softmax(-1).gather(-1, labels.clamp(min=0)[..., None])[..., 0]
    return (surprise * weights).sum() / weights.sum().clamp(min=1e-6)


def _anchor_losses(
    anchors: Anchors, batch: Batch, truth: Float[Tensor, "b g s"], importance: Float[Tensor, "b s"]
) -> dict[str, Tensor]:
    superpoints = batch.superpoints
    targets, stages = superpoints.targets, superpoints.stages
    # One slot for each object in each stage, after slot 0 for the background.
    slots = ((stages * truth.shape[1] + targets + 1) * (targets >= 0))[..., None].expand(-1, -1, 4)
    masses = F.pad(superpoints.centres, (0, 1), value=1.0) * superpoints.sizes[..., None]
    sums = masses.new_zeros(len(masses), int(slots.max()) + 1, 4).scatter_add_(1, slots, masses)
    own = sums.gather(1, slots)
    offsets = own[..., :3] / own[..., 3:].clamp(min=1) - superpoints.centres
    on_object = importance * (targets >= 0)
    errors = (anchors.offsets.float() - offsets).abs().sum(-1)
    return {
        "semantic": 2
        * _class_loss(anchors.classes.float(), targets, batch.classes, 0.5, importance),
        "offsets": 4 * (errors * on_object).sum() / on_object.sum().clamp(min=1e-6),
    }


def _pairing_loss(
    head: PairingHead, features: Tensor, batch: Batch, truth: Float[Tensor, "b g s"]
) -> Tensor:
    """Each true segment must pick its partner in every other stage, or none where it has none."""
    superpoints, objects = batch.superpoints, truth.shape[1]
    every = torch.arange(int(superpoints.stages.max()) + 1, device=truth.device)
    in_stage = (superpoints.stages[:, None] == every[:, None]) & superpoints.valid[:, None]
    segments = in_stage[:, :, None] & truth.bool()[:, None]
    present = segments.any(-1)
    stages = every[:, None].where(present, -1).flatten(1)
    described = head.describe(features, superpoints, segments.flatten(1, 2))
    logits = head(described, described)
    partners, none = partner_log_probabilities(logits, stages, len(every))
    shape = len(truth), len(every), objects, len(every)
    own = partners.view(*shape, objects).diagonal(dim1=2, dim2=4)
    chosen = own.where(present[:, None], none.view(shape).transpose(2, 3))
    asked = present[:, :, None] & (in_stage.any(-1)[:, None] & (every[:, None] != every))[..., None]
    return -(chosen * asked).sum() / asked.sum().clamp(min=1)


def contrastive_loss(
    features: Float[Tensor, "b s d"], targets: Int[Tensor, "b s"], valid: Bool[Tensor, "b s"]
) -> Tensor:
    """Supervised InfoNCE over superpoints, with 2 atanh(cosine) for logits and no temperature."""
    total = features.new_zeros(())
    # One transfer for the whole batch, where `nonzero` would wait for the device in each sequence.
    orders, counts = (targets < 0).byte().argsort(stable=True), (targets >= 0).sum(1).tolist()
    for own_features, own_targets, own_valid, order, count in zip(
        features, targets, valid, orders, counts, strict=True
    ):
        rows = order[:count]
        directions = F.normalize(own_features, dim=-1)
        cosines = (directions[rows] @ directions.T).clamp(-_MAX_COSINE, _MAX_COSINE)
        others = own_valid & (rows[:, None] != torch.arange(len(own_valid), device=rows.device))
        odds = (1 + cosines) / (1 - cosines) * others  # exp(2 atanh(c))
        positives = (odds * (own_targets[rows, None] == own_targets)).sum(1)
        counted = positives > 0
        ratios = positives.where(counted, 1) / odds.sum(1).where(counted, 1)
        total = total - ratios.log().sum() / counted.sum().clamp(min=1)
    return total / len(features)
