"""t-mAP as a torchmetrics class."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from perdure.core.records import Prediction, Truth
from perdure.metrics.overlaps import Overlaps, count_overlaps
from perdure.metrics.tmap import TemporalScores


class TemporalMAP(Metric):
    """Accumulates one small table a sequence, and scores all of them together.

    Under DDP the tables are gathered before scoring, since AP is not a mean over processes.
    """

    is_differentiable = False
    higher_is_better = True
    full_state_update = False

    lines: list[torch.Tensor]
    """One JSON line a table, as bytes: tables differ in shape, and bytes survive `.half()`."""

    def __init__(self, classes: Mapping[int, str], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.classes = dict(classes)
        self.add_state("lines", default=[], dist_reduce_fx="cat")
        self.reset()

    def reset(self) -> None:
        super().reset()
        # A process that sees no sequence must still join the gather with the right dtype.
        self._append("")

    def _append(self, line: str) -> None:
        text = bytearray(f"{line}\n".encode())
        self.lines.append(torch.frombuffer(text, dtype=torch.uint8).to(self.device))

    def update(
        self,
        prediction: Prediction,
        truth: Truth,
        name: str,
        scene: str | None = None,
        similarities: Sequence[float] = (),
    ) -> None:
        """Add a sequence, as NumPy arrays or tensors on any device.

        A `name` counts once, so the copies with which `DistributedSampler` pads do no harm.
        Sequences of one room give it as their `scene`.
        """
        table = count_overlaps(
            Prediction(**_on_host(prediction)),
            Truth(**_on_host(truth)),
            name if scene is None else scene,
            similarities,
        )
        self._append(json.dumps([name, table.to_json()]))

    def scores(self) -> TemporalScores:
        """The tables of every process, for `summarize` and `compare`. All must call this."""
        with self.sync_context(should_sync=not self._is_synced, should_unsync=not self._is_synced):
            text = dim_zero_cat(self.lines).cpu().numpy().tobytes()
        tables = dict(json.loads(line) for line in text.splitlines() if line)
        return TemporalScores([Overlaps.from_json(tables[n]) for n in sorted(tables)], self.classes)

    def compute(self) -> dict[str, torch.Tensor]:
        """Every metric that applies, under names such as `t_map` and `by_class/chair/t_ap`."""
        scores = self.scores()
        values = scores.measure(torch.ones(len(scores.scenes), 1, dtype=torch.float64).numpy())
        tensors = {"/".join(key): torch.tensor(value[0]) for key, value in values.items()}
        return {name: value for name, value in tensors.items() if not value.isnan()}


def _on_host(record: Prediction | Truth) -> dict[str, Any]:
    def convert(value: torch.Tensor) -> Any:
        value = value.detach().cpu()
        return (value.double() if value.is_floating_point() else value).numpy()

    return {k: convert(v) if torch.is_tensor(v) else v for k, v in vars(record).items()}
