"""The work of each stage in `dvc.yaml`. Each runs in a process of its own."""

import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import psutil

from perdure.components import validation
from perdure.components.bundle import Bundle, Card
from perdure.components.models import find_model
from perdure.components.provenance import code_version, environment
from perdure.components.versioning import FLOW_PID
from perdure.components.workspace import Workspace
from perdure.core.files import locked, read_json, value_digest, write_json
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
    inspection = task.inspect(workspace.dataset(task, settings), for_training=True)
    report = validation.validate(inspection, settings.check.waive, workspace.reports / "validation")
    for remark in validation.remarks(report):
        say(remark)
    if not report["ok"]:
        raise validation.failure(report)
    say(f"The data passed its checks. Report: {report.pop('report')}")
    write_json(workspace.artifacts / "checks.json", report)


def _prepare(workspace: Workspace) -> None:
    task, settings = workspace.configured()
    manifests = task.prepare(workspace.dataset(task, settings), settings, workspace.cache)
    for split, manifest in manifests.items():
        write_json(workspace.artifacts / f"{split}.json", vars(manifest), indent=None)


def _train(workspace: Workspace) -> None:
    import torch

    from perdure.components.tracking import Tracker
    from perdure.components.training import fit

    task, settings = workspace.configured()
    dataset = workspace.dataset(task, settings)
    trained_on = read_json(workspace.artifacts / "train.json")["fingerprints"]
    start = None
    ancestors: tuple[str, ...] = ()
    if settings.train.warm_start is not None:
        start = find_model(str(settings.train.warm_start), workspace)
        ancestors = (start.card.run_id, *start.card.ancestors)
        trained_on = list({value_digest(i): i for i in trained_on + start.trained_on()}.values())
    torch.manual_seed(settings.train.seed)
    training = task.training(dataset, settings, workspace.cache, start)
    card = Card(
        run_id="",
        ancestors=ancestors,
        data_hash=workspace.data_hash(),
        code=code_version(),
        classes=tuple(dataset.classes.items()),
        settings=settings.model_dump(mode="json", exclude={"data"}),
    )
    with Tracker(workspace).training_run(card) as run:
        run.log_json("environment.json", environment())
        run.log_path(workspace.root / "data.dvc")
        fit(training.model, training.losses, training.batches, settings.train, run.log_training)
        folder = workspace.artifacts / "model"
        Bundle.write(folder, card.model_copy(update={"run_id": run.id}), training.model, trained_on)
        run.log_path(folder)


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
