"""DetAny4D's losses. Padding and ignored objects are left out before any is computed."""

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from perdure.core.boxes import RELABELLINGS
from perdure.models.detany4d.geometry import Geometry, cell_centres
from perdure.models.detany4d.network import Decoded, DetAny4D, Sight
from perdure.models.detany4d.overlap import generalised_iou, paired_iou
from perdure.models.detany4d.records import Batch, Kind
from perdure.models.detany4d.shapes import Shapes, corners_of, halves_of, moved

Terms = dict[str, Tensor]
_SOFTNESS = 0.1
_SETTLED = 1e-3


def _mean(values: Tensor) -> Tensor:
    """Zero if there is nothing to take the mean of."""
    return values.sum() / max(values.numel(), 1)


def chamfer(a: Float[Tensor, "n 8 3"], b: Float[Tensor, "n 8 3"]) -> Float[Tensor, " n"]:
    distances = (a[:, :, None] - b[:, None]).norm(dim=-1)
    return distances.amin(1).mean(1) + distances.amin(2).mean(1)  # type: ignore[no-any-return]


def soft_dimensions(found: Float[Tensor, "n 3"], true: Float[Tensor, "n 3"]) -> Float[Tensor, " n"]:
    """The paper's equations 3 to 5, for length, height and width."""
    sides, wanted = found[:, ::2], true[:, ::2]
    either = torch.stack([(sides - order).abs().sum(1) for order in (wanted, wanted.flip(1))], 1)
    return (found - true)[:, 1].abs() + ((-either / _SOFTNESS).softmax(1) * either).sum(1)


def losses(model: DetAny4D, batch: Batch) -> Terms:
    """The weighted terms whose sum is the loss."""
    config, weights = model.config, model.config.loss
    sight, decoded = model(batch.footage, batch.prompts)
    with torch.autocast(sight.image.device.type, enabled=False):
        terms = {name: weights.boxes * term for name, term in _boxes(model, decoded, batch).items()}
        terms |= {name: weights.proposals * term for name, term in _prompts(decoded, batch).items()}
        terms["proposals"] = weights.proposals * _proposals(model, sight, batch)
        if config.depth_camera:
            terms["dense_depth"] = weights.depth * _scale_invariant(sight.geometry, batch)
            terms["camera"] = weights.camera * _camera(model, sight.geometry, batch)
        if config.pose_consistency and batch.prompts.given.shape[1] > 1:
            terms["pose"] = weights.pose * _pose(sight.geometry, batch)
            spatial, temporal = _consistency(decoded.shapes.corners(), sight.geometry, batch)
            terms |= {"spatial": weights.spatial * spatial, "temporal": weights.temporal * temporal}
    return terms


def _boxes(model: DetAny4D, decoded: Decoded, batch: Batch) -> Terms:
    rows = batch.targets.supervised & batch.prompts.given
    true = batch.targets.corners[rows]
    centres, halves = true.mean(1), halves_of(true)
    sizes = 2 * halves.norm(dim=-1)
    outputs = [decoded.single] if model.fusion is None else [decoded.single, decoded.shapes]
    terms: Terms = {}
    for shapes in (Shapes.unpack(output.pack()[rows]) for output in outputs):
        own = shapes.halves()
        corners, found = corners_of(shapes.centres, own), 2 * own.norm(dim=-1)
        # These take the place of DetAny3D's binned yaw, and get the rotation out of its saddle.
        twice = shapes.heading(halves[:, 0]).detach().square()
        rotation = (shapes.turn - twice.square()).abs() / 2 + 2 * (
            shapes.down - F.normalize(halves[:, 1], dim=-1)
        ).norm(dim=-1)
        dimensions = (found - sizes).abs().sum(1)
        if model.config.soft_dimensions:
            stretch = (sizes[:, 0] / sizes[:, 2]).log() / 2 * twice
            dimensions = soft_dimensions(found, sizes) + (shapes.stretch - stretch).abs()
        aims = [
            points[:, :2] / points[:, 2:].clamp(min=1e-2) for points in (shapes.centres, centres)
        ]
        depth_error = (shapes.centres[:, 2].clamp(min=1e-2) / centres[:, 2]).log().abs()
        new = {
            "centre": 5 * (aims[0] - aims[1]).abs().sum(1),
            "depth": 4 * depth_error,
            "dimensions": dimensions,
            "rotation": rotation,
        } | ({"corners": chamfer(corners, true)} if model.config.vertices else {})
        if not terms:
            spread = decoded.log_spread[rows]
            terms["spread"] = _mean(depth_error.detach() * (-spread).exp() + spread + 3) / 10
        terms |= {name: terms.get(name, 0) + _mean(v) / len(outputs) for name, v in new.items()}
    ious = paired_iou(corners, true)
    quality = F.binary_cross_entropy_with_logits(
        decoded.quality[rows], ious.detach().clamp(0, 1), reduction="none"
    )
    return terms | {"iou_3d": _mean(1 - ious), "quality": _mean(quality)}


def _prompts(decoded: Decoded, batch: Batch) -> Terms:
    """What lets an object be followed from a rough prompt, named, and cut out."""
    prompts, targets = batch.prompts, batch.targets
    there, guessed = prompts.given & targets.visible, prompts.given & (prompts.kinds == Kind.GUESS)
    rough = there & (prompts.kinds != Kind.BOX)
    slots = torch.arange(there.shape[2], device=there.device)[:, None, None]
    outlined = there & (targets.owners[..., :1, 0] != -2)
    found, true = decoded.masks[outlined].sigmoid(), (targets.owners[:, :, None] == slots)[outlined]
    dice = 1 - (2 * (found * true).sum((1, 2)) + 1) / ((found + true).sum((1, 2)) + 1)
    presence = F.binary_cross_entropy_with_logits(
        decoded.presence[guessed], there[guessed].float(), reduction="none"
    )
    return {
        "iou_2d": _mean(1 - generalised_iou(decoded.rectangles[rough], targets.rectangles[rough])),
        "presence": _mean(presence) / 2,
        "class": _mean(
            F.cross_entropy(decoded.classes[there], targets.labels[there], reduction="none")
        )
        / 2,
        "mask": _mean(dice) / 2,
    }


def _proposals(model: DetAny4D, sight: Sight, batch: Batch) -> Tensor:
    """A cell near the middle of an object's rectangle answers for it; of several, the smallest."""
    targets, cells = batch.targets, cell_centres(sight.image, model.frames).flatten(0, 1)
    low, high = targets.rectangles[:, :, None].chunk(2, -1)
    reach = ((high - low) / 4).clamp(min=model.frames.width / sight.image.shape[3] / 2)
    near = ((cells[:, None] - (low + high) / 2).abs() <= reach).all(-1) & targets.visible[
        :, :, None
    ]
    chosen, positive = (high - low).prod(-1).masked_fill(~near, torch.inf).argmin(-1), near.any(-1)
    true = targets.rectangles.take_along_dim(chosen[..., None], 2)[positive]
    labels = targets.labels.take_along_dim(chosen, 2)[positive]
    objectness = F.binary_cross_entropy_with_logits(sight.objectness, positive.float())
    classes = F.cross_entropy(sight.proposed_classes[positive].float(), labels, reduction="none")
    return 3 * objectness + _mean(1 - generalised_iou(sight.proposed[positive], true) + classes / 2)


def _scale_invariant(geometry: Geometry, batch: Batch) -> Tensor:
    true = batch.targets.depth.flatten(0, 1).flatten(1)
    known = true > 0
    errors = (geometry.log_depth.flatten(1) - true.clamp(min=1e-3).log()) * known
    counts = known.sum(1).clamp(min=1)
    squared = errors.square().sum(1) / counts - 0.15 * (errors.sum(1) / counts).square()
    return 5 * _mean((squared[known.any(1)] + 1e-6).sqrt())


def _camera(model: DetAny4D, geometry: Geometry, batch: Batch) -> Tensor:
    """The spread of the errors in the rays' angles, as in UniDepth."""
    cells = cell_centres(geometry.embedding, model.frames).flatten(0, 1)
    lenses = (lens[:, :, None] for lens in (geometry.estimated, batch.footage.intrinsics))
    found, true = (((cells - lens[..., 2:]) / lens[..., :2]).atan() for lens in lenses)
    return 2.5 * ((found - true).var(2) + 1e-8).sqrt().sum(-1).mean()


def _pose(geometry: Geometry, batch: Batch) -> Tensor:
    poses = batch.footage.world_from_camera
    true = torch.linalg.inv_ex(poses[:, :-1])[0] @ poses[:, 1:]
    return 2 * (geometry.motion[:, 1:] - true).abs().sum((2, 3)).mean()  # type: ignore[no-any-return]


def _consistency(corners: Tensor, geometry: Geometry, batch: Batch) -> tuple[Tensor, Tensor]:
    """The paper's equations 6 and 7. A box that is still growing is not held to its average."""
    rows, poses = batch.targets.supervised & batch.prompts.given, batch.footage.world_from_camera
    true, found = (moved(poses[:, :, None], boxes) for boxes in (batch.targets.corners, corners))
    # A wrong pose is the pose head's to mend, not the box's.
    steered = torch.where(batch.footage.posed[:, None, None, None, None], corners, corners.detach())
    spatial = chamfer(moved(geometry.world_from_camera[:, :, None], steered)[rows], true[rows])
    times = torch.arange(rows.shape[1], device=rows.device)[:, None]
    last = true.take_along_dim((rows * times).argmax(1)[:, None, :, None, None], 1)
    settled = rows & ((true - last).abs().amax((3, 4)) < _SETTLED)
    settled = settled & (settled.sum(1, keepdim=True) > 1)
    # The order of a box's corners changes with the view, so they are paired by nearness.
    offsets = [boxes - boxes.mean(3, keepdim=True) for boxes in (last, found.detach())]
    choices = torch.as_tensor(RELABELLINGS, device=rows.device)
    order = choices[(offsets[0] @ offsets[1].mT)[..., range(8), choices].sum(-1).argmax(-1)]
    aligned = found.take_along_dim(order[..., None], 3) * settled[..., None, None]
    average = (
        aligned.sum(1, keepdim=True) / settled.sum(1, keepdim=True).clamp(min=1)[..., None, None]
    )
    return _mean(spatial), _mean(chamfer(found[settled], average.expand_as(found)[settled]))
