"""How ReScene4D is trained on sequences and follows objects. Baselines replace parts of this."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from perdure.core.records import Cloud, Prediction, Sample
from perdure.models.rescene4d import evidence
from perdure.models.rescene4d.batch import collate
from perdure.models.rescene4d.config import ReScene4DConfig
from perdure.models.rescene4d.losses import supervise
from perdure.models.rescene4d.memory import Memory
from perdure.models.rescene4d.network import ReScene4D
from perdure.models.rescene4d.views import Pass, View


@dataclass(frozen=True)
class Segmented:
    objects: Prediction
    """Best first, over the superpoints of all stages in order. Labels are class indices."""
    features: Float[np.ndarray, "s d"]


class Method:
    joint = True
    """Whether one pass gives masks over several scans."""

    def __init__(self, model: ReScene4D) -> None:
        self.model, self.config = model, model.config

    @staticmethod
    def batch(samples: Sequence[Sample], config: ReScene4DConfig) -> Any:
        """Training sequences as `losses` takes them."""
        return collate(samples, config)

    def losses(self, batch: Any) -> dict[str, Tensor]:
        """The weighted terms whose sum is the loss."""
        return supervise(self.model, self.model(batch), batch)[0]

    @torch.inference_mode()
    def segment(self, clouds: Sequence[Cloud]) -> Segmented:
        """The objects of a whole sequence, for scoring. The model must be in evaluation mode."""
        at_once = len(clouds) == 1 or (self.joint and (len(clouds) == 2 or not self.config.memory))
        # Anchored queries repeat each other by design, so their raw masks are no result.
        if at_once and not self.config.anchored:
            run = self._pass(clouds)
            objects, features = run.ranked(), run.features
        else:
            owners, parts = [], []
            for memory, view in self.follow(clouds):
                owners.append(memory.last.owners)
                parts.append(view.features)
            masks = np.concatenate(owners) == np.arange(len(memory.areas))[:, None] + 1
            objects, features = (
                Prediction(masks, memory.scores, memory.labels),
                np.concatenate(parts),
            )
        order = np.argsort(-objects.scores, kind="stable")
        ordered = Prediction(objects.masks[order], objects.scores[order], objects.labels[order])
        return Segmented(ordered, features)

    @torch.inference_mode()
    def follow(
        self, clouds: Sequence[Cloud], memory: Memory | None = None
    ) -> Iterator[tuple[Memory, View]]:
        """Add scans one by one, giving the memory after each. Each is seen with the one before."""
        waiting: list[View] = []
        for cloud in clouds:
            if not waiting:
                window = clouds[: 1 + self.joint] if memory is None else [memory.last, cloud]
                waiting = self._views(window, memory)
            view = waiting.pop(0)
            memory = Memory.of(cloud, view) if memory is None else self._extend(memory, cloud, view)
            yield memory, view

    def _pass(self, clouds: Sequence[Cloud]) -> Pass:
        return Pass(self.model, clouds)

    def _segments(
        self, run: Pass, stage: int, columns: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return run.segments(stage)

    def _views(self, window: Sequence[Cloud], memory: Memory | None) -> list[View]:
        """The views of the window's scans that `memory` does not hold yet."""
        run = self._pass(window)
        columns = np.split(np.arange(len(run.sizes)), [len(window[0].owners)])
        stages = range(memory is not None, len(window))
        found = [self._segments(run, stage, columns[stage]) for stage in range(len(window))]
        views = {stage: run.view(*found[stage], columns[stage]) for stage in stages}
        if self.model.pairing is not None:
            parts = torch.from_numpy(np.concatenate([parts for _, parts in found]))
            features = run.output.features
            described = self.model.pairing.describe(
                features, run.batch.superpoints, parts[None].to(features.device)
            )
            by_stage = np.split(described[0].cpu().numpy(), [len(found[0][0])])
            return [replace(views[stage], descriptors=by_stage[stage]) for stage in stages]
        if len(window) > 1:
            views[1] = replace(views[1], claims=found[1][0] @ run.masks[:, columns[0]] > 0.5)
        return list(views.values())

    def _extend(self, memory: Memory, cloud: Cloud, view: View) -> Memory:
        return memory.extended(cloud, view, self._odds(memory, cloud, view))

    def _odds(self, memory: Memory, cloud: Cloud, view: View) -> Float[np.ndarray, "e n"]:
        if self.model.pairing is not None:
            return self.model.pairing.recall(memory.descriptors, view.descriptors)
        assert view.claims is not None
        last = memory.last_parts()
        odds = evidence.by_overlap(last, view.claims, memory.last.superpoints)
        # What neither scan of the window shows twice may be an object that has come back.
        returning = ~last.any(1, keepdims=True) & (odds <= 0).all(0)
        looks = evidence.by_appearance(memory, view, self.config.match_threshold)
        return np.where(returning, looks, odds)
