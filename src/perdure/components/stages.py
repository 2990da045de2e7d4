"""The work of each stage in `dvc.yaml`. Each runs in a process of its own."""

import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import psutil

from perdure.components import validation
from perdure.components.bundle import Bundle, weights_of
from perdure.components.models import export_model
from perdure.components.provenance import environment
from perdure.components.recipe import recipe_for, untrained
from perdure.components.store import Store
from perdure.components.versioning import FLOW_PID
from perdure.components.workspace import Workspace
from perdure.core.files import locked, write_json
from perdure.core.progress import say
from perdure.metrics import summarize


def run_stage(workspace: Workspace, name: str) -> None:
    if FLOW_PID in os.environ:
        threading.Thread(target=_stop_with, args=[int(os.environ[FLOW_PID])], daemon=True).start()
    # A stage outlives a killed flow by a moment, and must not write beside its successor.
    with locked(workspace.internal / "stage.lock", "a stage of an earlier run"):
        _STAGES[name](workspace)


def _stop_with(pid: int) -> None:
    """Interrupt this process when another ends, so that a killed run does not train on unseen."""
    with suppress(psutil.NoSuchProcess):
        while psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.5)
    os.kill(os.getpid(), signal.SIGTERM)


def _validate(workspace: Workspace) -> None:
    task, settings = workspace.configured()
    report = validation.require_valid(workspace, task, settings, workspace.dataset(task, settings))
    say(f"The data passed its checks. Report: {report.pop('report')}")
    write_json(workspace.artifacts / "checks.json", report)


def _prepare(workspace: Workspace) -> None:
    task, settings = workspace.configured()
    dataset = workspace.dataset(task, settings)
    for split, found in task.prepare(dataset, settings, workspace.cache, ["train", "val"]).items():
        manifest = {"content": found.content, "fingerprints": found.fingerprints}
        write_json(workspace.artifacts / f"{split}.json", manifest, indent=None)


def _train(workspace: Workspace) -> None:
    from perdure.components.checkpoints import Checkpoints
    from perdure.components.tracking import Tracker
    from perdure.components.training import Hooks, fit

    task, settings = workspace.configured()
    dataset, folder = workspace.dataset(task, settings), workspace.artifacts / "model"
    recipe = recipe_for(workspace, task, settings, dataset, workspace.manifest("train"))
    tracker, saved = Tracker(workspace), Store(str(workspace.internal / "checkpoints" / recipe.key))
    tracker.close_abandoned()
    if (run := tracker.trained(recipe.key)) is not None:
        say(f"Run {run.id} already trained this model.")
        export_model(run.bundle(), folder)
    else:
        training = untrained(task, dataset, settings, workspace.cache, recipe.start)
        run = tracker.start(recipe.key, {"kind": "retrain"}, recipe.card)
        with run.running():
            run.log_path(workspace.root / "data.dvc")
            checkpoints = Checkpoints(saved, settings.run.checkpoint_seconds)
            hooks = Hooks(partial(run.log_curve, patient=True), checkpoints)
            run.log_curve(fit(training, settings.train, hooks))
            recipe.deliver(run, folder, weights_of(training.model), environment())
    saved.remove()


def _evaluate(workspace: Workspace) -> None:
    task, settings = workspace.configured()
    bundle = Bundle.open(workspace.artifacts / "model")
    scores = task.score_model(bundle, workspace.dataset(task, settings), "val", workspace.cache)
    write_json(workspace.artifacts / "scores.json", scores.to_json(), indent=None)
    report = summarize(scores, **settings.evaluate.model_dump())
    write_json(workspace.artifacts / "metrics.json", report)


_STAGES: dict[str, Callable[[Workspace], None]] = {
    "configure": Workspace.configure,
    "validate": _validate,
    "prepare": _prepare,
    "train": _train,
    "evaluate": _evaluate,
}
