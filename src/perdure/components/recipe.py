"""Everything that decides a trained model, under one key, and making the model from it."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from perdure.components.bundle import Bundle, Card
from perdure.components.models import find_model, require_task
from perdure.components.provenance import code_version
from perdure.components.settings import Settings
from perdure.components.task import AnyTask, Dataset, Manifest, Training
from perdure.components.workspace import Workspace
from perdure.core.files import value_digest

if TYPE_CHECKING:
    from perdure.components.tracking import Run

_DECIDING = {"task", "prepare", "model", "augment", "train"}


@dataclass(frozen=True)
class Recipe:
    key: str
    """Equal for trainings with the same data, code, settings and starting weights."""
    card: Card
    trained_on: list[Any]
    start: Bundle | None

    def deliver(self, run: Run, folder: Path, weights: bytes, environment: Any) -> Bundle:
        """Write the trained model into `folder` and into its run."""
        card = self.card.model_copy(update={"run_id": run.id})
        Bundle.write(folder, card, weights, self.trained_on)
        run.log_json("environment.json", environment)
        run.log_model(Bundle.open(folder))
        return Bundle.open(folder)


def recipe_for(
    workspace: Workspace, task: AnyTask, settings: Settings, dataset: Dataset, train: Manifest
) -> Recipe:
    trained_on, start = train.fingerprints, None
    ancestors: tuple[str, ...] = ()
    if settings.train.warm_start is not None:
        start = find_model(str(settings.train.warm_start), workspace)
        require_task(start, task)
        ancestors = (start.card.run_id, *start.card.ancestors)
        trained_on = list({value_digest(i): i for i in trained_on + start.trained_on()}.values())
    deciding = settings.model_dump(mode="json", include=_DECIDING)
    del deciding["train"]["workers"], deciding["train"]["warm_start"]
    card = Card(
        run_id="",
        ancestors=ancestors,
        data_hash=workspace.data_hash(),
        mixed=settings.data.extra is not None,
        code=code_version(),
        classes=tuple(dataset.classes.items()),
        settings=settings.model_dump(mode="json", exclude={"data", "services", "run"}),
    )
    key = value_digest([train.content, deciding, task.code_digests()["train"], ancestors])
    return Recipe(key[:32], card, trained_on, start)


def untrained(
    task: AnyTask, dataset: Dataset, settings: Settings, cache: Path, start: Bundle | None
) -> Training:
    import torch

    torch.manual_seed(settings.train.seed)
    return task.training(dataset, settings, cache, start)
