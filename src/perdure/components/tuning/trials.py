"""A grid's trials as MLflow runs: reusing the finished, running the rest, recording all."""

import json
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mlflow import MlflowException

from perdure.components.exam import Exam
from perdure.components.recipe import Recipe, recipe_for
from perdure.components.registry import SELECTED, Registry, Version
from perdure.components.store import Store
from perdure.components.task import Manifest
from perdure.components.tracking import PARENT, STOPPED, Run
from perdure.components.tuning.cluster import ray_session
from perdure.components.tuning.grid import Design, Trial
from perdure.components.tuning.worker import InStorage, Job, OnDisk
from perdure.core.errors import InputError
from perdure.core.progress import counted, map_threads, progress_bar, say
from perdure.metrics import Scores

_RUNGS = "rungs.json"


@dataclass
class Attempt:
    """One training. Trials that differ in nothing that decides the model share one."""

    trial: Trial
    recipe: Recipe
    cached: list[str]
    status: str = "PENDING"
    """Then RUNNING, and FINISHED, FAILED, or STOPPED by ASHA."""
    run: Run | None = None
    reused: bool = False
    version: Version | None = None
    scores: Scores | None = None
    metrics: dict[str, Any] = field(default_factory=dict)
    error: str | None = None
    rungs: list[tuple[int, float]] = field(default_factory=list)
    step: int = 0
    seconds: float | None = None


class Trials:
    def __init__(self, design: Design, exam: Exam, registry: Registry, parent: Run) -> None:
        self._design, self._exam, self._registry, self._parent = design, exam, registry, parent
        self._workspace, self._tracker = exam.workspace, registry.tracker
        self._address, self._storage = self._tracker.services.ray, self._workspace.storage()
        if self._address and self._storage is None:
            raise InputError("The nodes of services.ray need S3 to share. Set services.storage.")
        own = Store(str(self._workspace.internal))
        self._store = (self._storage if self._address and self._storage else own) / "trials"
        prepared: dict[object, dict[str, Manifest]] = {}
        shared: dict[str, Attempt] = {}
        self.attempts: list[Attempt] = []
        """One for each trial of the design."""
        for trial in design.trials:
            settings = trial.settings
            if settings.prepare not in prepared:
                prepared[settings.prepare] = exam.task.prepare(
                    exam.dataset, settings, self._workspace.cache, ["train", "val"]
                )
            splits = prepared[settings.prepare]
            recipe = recipe_for(self._workspace, exam.task, settings, exam.dataset, splits["train"])
            cached = [name for split in splits.values() for name in split.cached]
            self.attempts.append(shared.setdefault(recipe.key, Attempt(trial, recipe, cached)))
        self._distinct = list(shared.values())

    def run(self) -> None:
        for attempt in self._distinct:
            self._reuse(attempt)
        pending = [attempt for attempt in self._distinct if not attempt.reused]
        done = len(self._distinct) - len(pending)
        say(f"{counted(len(pending), 'trial')} to run, and {done:,} already done.")
        if not pending:
            return
        asha = self._design.grid.asha
        self._queue = [a for a in self._distinct if asha and a.reused and a.rungs] + pending
        self._share(pending)
        steps = sum(attempt.trial.settings.train.steps for attempt in pending)
        self._bar: Any = progress_bar("Trials", steps, unit="step")
        try:
            with self._bar, ray_session(self._address):
                from perdure.components.tuning.scheduling import run_jobs

                jobs = [self._job(attempt) for attempt in self._queue]
                run_jobs(jobs, asha, self._store / "tune", self._hear, can_grow=bool(self._address))
        finally:
            for attempt in pending:
                if attempt.status == "RUNNING" and attempt.run is not None:
                    with suppress(MlflowException):
                        attempt.run.end("KILLED")

    def _reuse(self, attempt: Attempt) -> None:
        key, name = attempt.recipe.key, attempt.trial.name
        if (run := self._tracker.trained(key)) is not None:
            attempt.run, attempt.reused = run, True
            self._conclude(attempt, run, self._exam.scores(run, name))
        elif self._design.grid.asha is not None:
            for run in self._tracker.finished(key):
                if STOPPED in run.tags and run.tags.get("exam") == self._exam.id:
                    attempt.run, attempt.reused, attempt.status = run, True, "STOPPED"
        if attempt.run is not None and attempt.run.tags.get("exam") == self._exam.id:
            attempt.rungs = attempt.run.read_json(_RUNGS) or []

    def _share(self, pending: list[Attempt]) -> None:
        """Put what the workers need where they can read it."""
        for attempt in pending:
            for path in attempt.recipe.start.files() if attempt.recipe.start else ():
                (self._store / attempt.recipe.key / "start" / path.name).put(path)
        if self._address and self._storage:
            shared, cache = self._storage / "prepared", self._workspace.cache
            missing = {name for a in pending for name in a.cached}.difference(shared.listing())
            map_threads(
                lambda name: (shared / name).put(cache / name), sorted(missing), "Uploading"
            )

    def _job(self, attempt: Attempt) -> Job:
        grid, settings = self._design.grid, attempt.trial.settings
        data: OnDisk | InStorage = OnDisk(self._workspace.data, self._workspace.cache)
        if self._address and self._storage:
            data = InStorage(self._storage, attempt.cached)
        return Job(
            attempt.recipe.card,
            data,
            self._store / attempt.recipe.key,
            grid.threads * settings.train.devices,
            settings.run.checkpoint_seconds,
            grid.asha.rungs() if grid.asha else (),
            attempt.rungs if attempt.reused else None,
        )

    def _hear(self, index: int, report: Mapping[str, Any]) -> None:
        attempt = self._queue[index]
        if attempt.status not in ("PENDING", "RUNNING"):
            return
        if attempt.run is None:
            tags = {"kind": "trial", PARENT: self._parent.id, SELECTED: "val"}
            recipe, attempt.status = attempt.recipe, "RUNNING"
            attempt.run = self._tracker.start(
                recipe.key, tags, recipe.card, attempt.trial.name[:250]
            )
        run, steps = attempt.run, attempt.trial.settings.train.steps
        if curve := report.get("curve"):
            run.log_curve(curve, patient="seconds" not in report)
            self._advance(attempt, curve[-1][0])
        if "rung" in report:
            attempt.rungs.append((report["rung"], report["value"]))
            metric = attempt.trial.settings.gate.metric
            run.log_metrics({f"rung/{metric}": report["value"]}, steps * report["rung"] // 1000)
            run.log_json(_RUNGS, attempt.rungs)
        if "error" in report:
            attempt.status, attempt.error = "FAILED", report["error"]
            run.end("FAILED", attempt.error)
        elif "seconds" in report:
            attempt.seconds = report["seconds"]
            self._collect(attempt, run)
        elif "ended" in report:
            attempt.status = "STOPPED"
            run.tag({STOPPED: str(steps * attempt.rungs[-1][0] // 1000), "exam": self._exam.id})
            run.end("FINISHED")
        if attempt.status != "RUNNING":
            self._advance(attempt, steps)
            if attempt.status != "FAILED":
                (self._store / attempt.recipe.key).remove()
            say(f"{attempt.trial.name}: {attempt.error or attempt.status.lower()}")

    def _advance(self, attempt: Attempt, step: int) -> None:
        self._bar.update(max(step - attempt.step, 0))
        attempt.step = max(step, attempt.step)

    def _collect(self, attempt: Attempt, run: Run) -> None:
        store = self._store / attempt.recipe.key
        results = json.loads((store / "results.json").read() or b"")
        with run.running(), tempfile.TemporaryDirectory() as folder:
            weights = (store / "weights").read() or b""
            attempt.recipe.deliver(run, Path(folder), weights, results["environment"])
            self._conclude(attempt, run, self._exam.task.read_scores(results["scores"]))

    def _conclude(self, attempt: Attempt, run: Run, scores: Scores) -> None:
        attempt.scores, attempt.metrics = scores, self._exam.report(scores)
        self._exam.record(run, scores.to_json(), attempt.metrics)
        attempt.version, attempt.status = self._registry.register(run.bundle()), "FINISHED"
