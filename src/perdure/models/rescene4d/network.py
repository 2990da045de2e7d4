"""ReScene4D: one set of queries, refined against every scan of a sequence at once."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from perdure.models.backbones.factory import build_backbone
from perdure.models.rescene4d import descriptors
from perdure.models.rescene4d.anchors import RELATION_WIDTH, AnchorHead, Anchors, at_rows
from perdure.models.rescene4d.batch import Batch, Level, input_width
from perdure.models.rescene4d.config import ReScene4DConfig
from perdure.models.rescene4d.decoder import DecoderLayer, FourierEncoding, mlp, visible_voxels
from perdure.models.rescene4d.pairing import PairingHead


@dataclass
class Output:
    """The logits before the first layer and after each, or in inference the last alone."""

    classes: Float[Tensor, "layers b q c+1"]
    """No object is last."""
    masks: Float[Tensor, "layers b q s"]
    features: Float[Tensor, "b s d"]
    anchors: Anchors | None
    queries: Float[Tensor, "b q 2*d"]
    """The final content of each query, and its position."""


class ReScene4D(nn.Module):
    def __init__(self, config: ReScene4DConfig, classes: int) -> None:
        super().__init__()
        self.config = config
        width = config.decoder.width
        self.backbone = build_backbone(
            config.backbone, input_width(config), config.st_serialization
        )
        self.mask_features = nn.Linear(self.backbone.widths[0], width)
        self.encoding = FourierEncoding(width)
        self.query_positions = mlp(width, width, width)
        self.layers = nn.ModuleList(
            DecoderLayer(config.decoder, self.backbone.widths[level])
            for level in config.decoder.levels
        )
        self.norm = nn.LayerNorm(width)
        self.classes = nn.Linear(width, classes + 1)
        self.mask_embedding = mlp(width, width, width + RELATION_WIDTH * config.anchored)
        self.describe = None
        if config.geometry:
            self.describe = mlp(width + descriptors.SUPERPOINT_WIDTH, 2 * width, width)
        self.anchor = AnchorHead(width, classes) if config.anchored else None
        self.pairing = (
            PairingHead(width) if config.linked and config.method == "rescene4d" else None
        )

    def forward(
        self,
        batch: Batch,
        queries_wanted: int | None = None,
        carried: Float[Tensor, "b k 2*d"] | None = None,
    ) -> Output:
        """`queries_wanted` changes the number of anchored queries, which have no weights.

        `carried` are `Output.queries` of an earlier pass, to be refined after this one's own.
        """
        decoder, superpoints = self.config.decoder, batch.superpoints
        pyramid = self.backbone(batch.features, batch.grid, batch.sequences)
        # Pooling before the linear projection gives the same means, on far fewer rows.
        pooled = superpoints.from_voxels(pyramid[0].float()).unflatten(0, superpoints.valid.shape)
        features = self.mask_features(pooled)
        if self.describe is not None:
            features = features + self.describe(torch.cat([features, superpoints.descriptors], -1))

        anchors = None
        if self.anchor is None:
            places = self.query_positions(self.encoding(batch.query_positions))
            queries = torch.zeros_like(places)
        else:
            anchors = self.anchor(features, superpoints, queries_wanted or decoder.queries)
            places = self.query_positions(
                self.encoding(at_rows(superpoints.positions, anchors.rows))
            )
            queries = at_rows(features, anchors.rows)
        if carried is not None:
            queries, places = torch.cat([torch.cat([queries, places], -1), carried], 1).chunk(2, -1)

        encodings = {index: self.encoding(level.positions) for index, level in batch.levels.items()}
        predictions = [self._predict(queries, features, anchors)]
        for _ in range(decoder.rounds):
            for layer, index, most in zip(self.layers, decoder.levels, decoder.keys, strict=True):
                level = batch.levels[index]
                rows, valid = self._keys(level, most)
                visible = visible_voxels(predictions[-1][1], level, self.config.st_masking)
                allowed = visible[rows].mT & valid[:, None]
                allowed |= ~allowed.any(-1, keepdim=True) & valid[:, None]
                voxels = pyramid[index].index_select(0, rows.flatten()).unflatten(0, rows.shape)
                queries = layer(queries, places, voxels, encodings[index][rows], allowed)
                if not self.training:
                    predictions.clear()
                predictions.append(self._predict(queries, features, anchors))
        classes, masks = (torch.stack(part) for part in zip(*predictions, strict=True))
        return Output(classes, masks, features, anchors, torch.cat([queries, places], -1))

    def _keys(self, level: Level, most: int) -> tuple[Tensor, Tensor]:
        """The voxels to attend to: all of them, or in training a fresh sample."""
        if not self.training or level.rows.shape[1] <= most:
            return level.rows, level.valid
        lots = torch.rand(level.rows.shape, device=level.rows.device) + level.valid
        chosen = lots.topk(most, sorted=False).indices
        return level.rows.gather(1, chosen), level.valid.gather(1, chosen)

    def _predict(
        self, queries: Tensor, features: Tensor, anchors: Anchors | None
    ) -> tuple[Tensor, Tensor]:
        queries = self.norm(queries)
        embedding = self.mask_embedding(queries)
        width = features.shape[-1]
        masks = embedding[..., :width] @ features.mT
        if anchors is not None:
            own = anchors.rows.shape[1]
            related = (anchors.relations @ embedding[:, :own, width:, None]).squeeze(-1)
            masks = masks * width**-0.5 + F.pad(related, (0, 0, 0, masks.shape[1] - own))
        return self.classes(queries), masks
