"""One trial, as a Ray worker runs it. It reads and writes a store, and never talks to MLflow."""

import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from perdure.components.bundle import Bundle, Card, weights_of
from perdure.components.data_versions import restore_data
from perdure.components.faults import explain
from perdure.components.provenance import code_version, environment
from perdure.components.recipe import untrained
from perdure.components.store import Store
from perdure.components.task import open_versioned, task_named
from perdure.core.config import parse
from perdure.core.errors import PerdureError
from perdure.core.files import locked
from perdure.metrics import Scores, summarize

NODE_CACHE = "PERDURE_NODE_CACHE"
_REPORT_SECONDS = 5

Report = Callable[[dict[str, Any]], None]


@dataclass(frozen=True)
class OnDisk:
    """Data that the workers can read where the workspace has it."""

    data: Path
    cache: Path

    def fetch(self, card: Card) -> tuple[Path, Path]:
        return self.data, self.cache


@dataclass(frozen=True)
class InStorage:
    """Data that each node downloads once, for all its trials."""

    storage: Store
    cached: Sequence[str]

    def fetch(self, card: Card) -> tuple[Path, Path]:
        root = Path(os.environ.get(NODE_CACHE) or Path.home() / ".cache" / "perdure")
        data, cache = root / "data" / card.data_hash, root / "prepared"
        with locked(root / "download.lock", "another trial's download"):
            if not data.exists():
                shutil.rmtree(root / "incoming", ignore_errors=True)
                restore_data(card.data_hash, root / "incoming", [self.storage / "dvc"])
                data.parent.mkdir(exist_ok=True)
                (root / "incoming").rename(data)
            missing = [name for name in self.cached if not (cache / name).exists()]
            (self.storage / "prepared").get_folder(cache, missing)
        return data, cache


@dataclass(frozen=True)
class Job:
    card: Card
    data: OnDisk | InStorage
    store: Store
    """Holds `start`, if there is one, and takes `checkpoints` and the results."""
    threads: int
    checkpoint_seconds: float
    rungs: Sequence[int]
    """When to report the metric, in thousandths of the steps."""
    known: Sequence[tuple[int, float]] | None = None
    """What the trial reported when it ran before. It then only says so again, for ASHA."""


def run_job(job: Job, report: Report) -> None:
    """A failure is reported rather than raised, which keeps the worker for the next trial."""
    if job.known is not None:
        for rung, value in job.known:
            report({"rung": rung, "value": value})
        return
    try:
        start = time.perf_counter()
        with tempfile.TemporaryDirectory() as scratch:
            curve = _train_and_score(job, Path(scratch), report)
        result = {"curve": curve, "seconds": time.perf_counter() - start}
    except Exception as error:
        result = {"error": str(explain(error))}
    report(result)


def _train_and_score(job: Job, scratch: Path, report: Report) -> Any:
    import torch

    from perdure.components.checkpoints import Checkpoints, Curve
    from perdure.components.training import Hooks, fit

    if code_version()["digest"] != job.card.code["digest"]:
        raise PerdureError(
            "A node has other Perdure code than the machine that started the grid. Install the "
            "same version on every node."
        )
    torch.set_num_threads(job.threads)
    task = task_named(job.card.settings["task"])
    settings = parse(task.settings_type, job.card.settings, "The trial's settings")
    data, cache = job.data.fetch(job.card)
    dataset, start = open_versioned(task, data, mixed=job.card.mixed), None
    if job.card.ancestors:
        (job.store / "start").get_folder(scratch / "start")
        start = Bundle.open(scratch / "start")
    training = untrained(task, dataset, settings, cache, start)

    def score(weights: bytes) -> Scores:
        Bundle.write(scratch / "model", job.card, weights, [])
        return task.score_model(Bundle.open(scratch / "model"), dataset, "val", cache)

    def milestone(rung: int) -> None:
        value = summarize(score(weights_of(training.model)), draws=0).get(settings.gate.metric)
        if value is None:
            raise PerdureError(f"ASHA compares {settings.gate.metric}, which this trial lacks.")
        report({"rung": rung, "value": value, "curve": latest[-1]})

    latest: list[Curve] = [[]]
    sent = time.monotonic()

    def progress(curve: Curve) -> None:
        nonlocal sent
        latest[-1] = curve
        if time.monotonic() - sent > _REPORT_SECONDS:
            report({"curve": curve})
            sent = time.monotonic()

    steps = settings.train.steps
    milestones = {max(steps * rung // 1000, 1): partial(milestone, rung) for rung in job.rungs}
    checkpoints = Checkpoints(job.store / "checkpoints", job.checkpoint_seconds)
    curve = fit(training, settings.train, Hooks(progress, checkpoints, milestones))
    weights = weights_of(training.model)
    results = {"scores": score(weights).to_json(), "environment": environment()}
    (job.store / "weights").write(weights)
    (job.store / "results.json").write(json.dumps(results).encode())
    return curve
