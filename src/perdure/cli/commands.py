"""Each command: call the layers below, and shape the result."""

import tempfile
from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from perdure.cli import text
from perdure.cli.result import REFUSED, Result
from perdure.components import creation, validation
from perdure.components.models import export_model, find_model
from perdure.components.plan import plan
from perdure.components.stages import run_stage
from perdure.components.task import open_dataset, task_named
from perdure.components.workspace import Workspace
from perdure.core.config import override
from perdure.core.errors import InputError
from perdure.core.files import require_empty
from perdure.core.progress import say
from perdure.metrics import summarize


def _demo(arguments: Namespace) -> Result:
    name, overrides = arguments.folder, arguments.overrides
    if name is not None and "=" in name:
        name, overrides = None, [name, *overrides]
    folder, task = Path(name or "perdure-demo"), task_named(arguments.task)
    if (folder / "params.yaml").exists():
        workspace = Workspace(folder.resolve())
    else:
        require_empty(folder)
        override(task.preset(task.demo_preset), overrides)
        creation.generate(task, folder / "data", [])
        workspace, _ = creation.init_workspace(folder, folder / "data", task.demo_preset, overrides)
    result = _retrain_in(workspace, overrides)
    hint = (
        f"These scores are on generated data. To try the model:\n  cd {folder}\n"
        "  perdure predict data/val000/*.ply --model champion --out result"
    )
    return replace(result, text=f"{result.text}\n\n{hint}") if not result.status else result


def _generate(arguments: Namespace) -> Result:
    creation.generate(task_named(arguments.task), arguments.folder, arguments.overrides)
    return Result({"dataset": str(arguments.folder)}, f"Wrote {arguments.folder}.")


def _init(arguments: Namespace) -> Result:
    workspace, preset = creation.init_workspace(
        arguments.folder, arguments.data, arguments.preset, arguments.overrides, arguments.extra
    )
    return Result(
        {"workspace": str(workspace.root), "preset": preset, "data_hash": workspace.data_hash()},
        f"Made the workspace {arguments.folder} with the preset {preset}. Next:\n"
        f"  cd {arguments.folder}\n  perdure retrain",
    )


def _check(arguments: Namespace) -> Result:
    path, waive = arguments.dataset, arguments.waive
    if path is None:
        workspace = Workspace.current()
        settings = workspace.settings()[1]
        path, waive = workspace.locate(settings.data.source), [*waive, *settings.check.waive]
    try:
        task, dataset = open_dataset(path)
    except InputError as error:
        return Result(validation.unreadable(str(error)), "", error.exit_status, str(error))
    inspection = task.inspect(dataset, for_training=arguments.dataset is None)
    folder = arguments.report or Path(tempfile.mkdtemp(prefix="perdure-check-"))
    report = validation.validate(inspection, waive, folder)
    totals = ", ".join(f"{n:,} {name.replace('_', ' ')}" for name, n in inspection.totals.items())
    totals = "\n".join([f"{totals}.", *validation.remarks(report)])
    if report["ok"]:
        return Result(report, f"{totals}\nThe data passed its checks. Report: {report['report']}")
    failure = validation.failure(report)
    return Result(report, totals, failure.exit_status, str(failure))


def _retrain(arguments: Namespace) -> Result:
    workspace = Workspace.current()
    if not arguments.dry_run:
        return _retrain_in(workspace, arguments.overrides)
    steps = plan(workspace, arguments.overrides)
    stages = [{"stage": name, "runs": bool(why), "reasons": why} for name, why in steps.items()]
    return Result({"dry_run": True, "stages": stages}, text.plan(steps))


def _retrain_in(workspace: Workspace, overrides: Sequence[str]) -> Result:
    task, _ = workspace.settings(overrides)
    from perdure.flows.launch import retrain_now

    outcome, stages = retrain_now(workspace, overrides)
    version = outcome.version
    document = {
        "run_id": version.run.id,
        "version": version.number,
        "promoted": outcome.promoted,
        "champion": outcome.champion,
        "stages": stages,
        "metrics": version.metrics(),
        "verdict": version.verdict(),
    }
    reign = f"the champion is version {outcome.champion}" if outcome.champion else "no champion yet"
    scores = text.metrics(version.metrics(), task.headline)
    if not outcome.judged:
        state = f"These data and settings gave version {version.number}; {reign}."
        summary = f"{scores}\n\n{state}" if stages else f"Nothing to do. {state}"
        return Result(document, summary)
    decision = "is the new champion" if outcome.promoted else f"was refused; {reign}"
    summary = (
        f"\n{scores}\n\n{text.verdict(version.verdict())}\nVersion {version.number} {decision}."
    )
    return Result(document, summary, 0 if outcome.promoted else REFUSED)


def _evaluate(arguments: Namespace) -> Result:
    task, dataset = open_dataset(arguments.dataset)
    for note in dataset.notes:
        say(note)
    if arguments.predictions is not None:
        scores = task.score_predictions(
            arguments.predictions, dataset, arguments.split, arguments.stages
        )
    else:
        workspace = Workspace.find()
        bundle = find_model(arguments.model, workspace)
        cache = None if workspace is None else workspace.cache
        scores = task.score_model(bundle, dataset, arguments.split, cache, arguments.stages)
    report = summarize(scores)
    return Result(report, text.metrics(report, task.headline))


def _predict(arguments: Namespace) -> Result:
    bundle = find_model(arguments.model, Workspace.find())
    given = {
        name: getattr(arguments, name)
        for name in ("units", "up", "align", "append", "format", "waive")
    }
    options = {name: value for name, value in given.items() if value is not None}
    result = bundle.task.predict(bundle, arguments.inputs, arguments.out, options)
    found = f"{text.objects(result['objects'])}\n" if "objects" in result else ""
    found += f"\n{text.changes(result['changes'])}\n\n" if result.get("changes") else ""
    return Result(result, f"{found}Wrote {len(result['files'])} files in {arguments.out}.")


def _models(_: Namespace) -> Result:
    from perdure.components.registry import Registry

    workspace = Workspace.current()
    headline, registry = workspace.settings()[0].headline, Registry(workspace)
    aliases = registry.aliases()
    listed: list[dict[str, Any]] = [
        {
            "version": version.number,
            "aliases": [alias for alias, number in aliases.items() if number == version.number],
            "run_id": version.run.id,
            "data_hash": version.tags.get("data_hash"),
            "gate": version.tags.get("gate"),
            "metrics": version.metrics() or {},
            "verdict": version.verdict(),
        }
        for version in registry.versions()
    ]
    rows = [
        [v["version"], ", ".join(v["aliases"]), v["gate"], *map(v["metrics"].get, headline)]
        for v in listed
    ]
    listing = text.table([["version", "aliases", "gate", *headline], *rows])
    return Result(listed, listing if rows else "No models yet. Train one with `perdure retrain`.")


def _export(arguments: Namespace) -> Result:
    export_model(find_model(arguments.model, Workspace.find()), arguments.folder)
    return Result({"folder": str(arguments.folder)}, f"Wrote {arguments.folder}.")


def _stage(arguments: Namespace) -> Result:
    run_stage(Workspace.current(), arguments.name)
    return Result({"stage": arguments.name})


COMMANDS: dict[str, Callable[[Namespace], Result]] = {
    "demo": _demo,
    "generate": _generate,
    "init": _init,
    "check": _check,
    "retrain": _retrain,
    "evaluate": _evaluate,
    "predict": _predict,
    "models": _models,
    "export": _export,
    "stage": _stage,
}
