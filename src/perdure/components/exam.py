"""One split of the current data, on which any model is scored once."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from perdure.components.settings import Settings
from perdure.components.task import AnyTask, Dataset, Manifest
from perdure.components.tracking import Run
from perdure.components.workspace import Workspace
from perdure.core.files import value_digest
from perdure.core.progress import say
from perdure.metrics import Scores, summarize


@dataclass(frozen=True)
class Exam:
    workspace: Workspace
    task: AnyTask
    settings: Settings
    split: str
    manifest: Manifest

    @classmethod
    def prepare(cls, workspace: Workspace, task: AnyTask, settings: Settings, split: str) -> "Exam":
        dataset = workspace.dataset(task, settings)
        manifest = task.prepare(dataset, settings, workspace.cache, [split])[split]
        return cls(workspace, task, settings, split, manifest)

    @cached_property
    def id(self) -> str:
        """Scores depend on the data and on the code that scores."""
        return value_digest([self.manifest.content, self.task.code_digests()["evaluate"]])[:16]

    @cached_property
    def dataset(self) -> Dataset:
        return self.workspace.dataset(self.task, self.settings)

    def scores(self, run: Run, name: str) -> Scores:
        """The scores of a run's model, which `name` describes."""
        if (document := run.read_json(f"scores/{self.id}.json")) is not None:
            return self.task.read_scores(document)
        split = "validation" if self.split == "val" else self.split
        say(f"Scoring {name} on the current {split} data.")
        scores = self.task.score_model(run.bundle(), self.dataset, self.split, self.workspace.cache)
        run.log_json(f"scores/{self.id}.json", scores.to_json())
        return scores

    def report(self, scores: Scores) -> dict[str, Any]:
        return summarize(scores, **self.settings.evaluate.model_dump())

    def record(self, run: Run, scores: Any, report: Mapping[str, Any]) -> None:
        """Make these, as JSON, the scores and the metrics that a run shows."""
        evaluation = value_digest([self.id, report])[:16]
        if run.tags.get("evaluation") == evaluation:
            return
        data_hash = self.workspace.data_hash()
        run.log_json(f"scores/{self.id}.json", scores)
        run.log_json(f"metrics/{data_hash}.json", report)
        run.log_json("metrics.json", report)
        run.log_metrics(dict(numbers(report)))
        run.tag({"exam": self.id, "evaluation_data_hash": data_hash, "evaluation": evaluation})


def numbers(report: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    for key, value in report.items():
        if isinstance(value, Mapping):
            yield from numbers(value, f"{prefix}{key}/")
        elif isinstance(value, list):
            yield from zip((f"{prefix}{key}/low", f"{prefix}{key}/high"), value, strict=True)
        elif value is not None:
            yield f"{prefix}{key}", value
