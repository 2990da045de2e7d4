"""The commands that make and use models. Each calls the layers below, and shapes the result."""

import tempfile
from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from perdure.cli import registry_commands, text, unattended_commands, viewing_commands
from perdure.cli.result import Result, decided
from perdure.components import creation, validation
from perdure.components.models import find_model, require_task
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
        f"  perdure {task.command} {task.demo_input} --model champion --out result"
    )
    return replace(result, text=f"{result.text}\n\n{hint}") if not result.status else result


def _generate(arguments: Namespace) -> Result:
    creation.generate(task_named(arguments.task), arguments.folder, arguments.overrides)
    return Result({"dataset": str(arguments.folder)}, f"Wrote {arguments.folder}.")


def _clips(arguments: Namespace) -> Result:
    from perdure.components.clips.sources import ClipsConfig, find_sources
    from perdure.components.clips.writing import write_clips

    config = override(ClipsConfig(), arguments.overrides)
    require_empty(arguments.folder)
    frames = write_clips(arguments.folder, find_sources(arguments.source, config), config)
    counts = ", ".join(f"{count:,} in {split}" for split, count in frames.items())
    return Result(
        {"dataset": str(arguments.folder), "frames": frames},
        f"Wrote {arguments.folder}. Frames: {counts}.",
    )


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

    result = retrain_now(workspace, overrides)
    scores = text.metrics(result["metrics"], task.headline)
    if result["judged"]:
        return decided(result, result, f"\n{scores}")
    state = f"These data and settings gave version {result['version']}; {text.reign(result)}."
    return Result(result, f"{scores}\n\n{state}" if result["stages"] else f"Nothing to do. {state}")


def _options(arguments: Namespace, *common: str) -> dict[str, Any]:
    """The options that were given, and that are the task's to understand."""
    given = {
        name: value
        for name, value in vars(arguments).items()
        if value is not None and value is not False and value != []
    }
    return {name: given[name] for name in given.keys() - {"command", "json", "model", *common}}


def _evaluate(arguments: Namespace) -> Result:
    task, dataset = open_dataset(arguments.dataset)
    options = _options(arguments, "dataset", "predictions", "split")
    for note in dataset.notes:
        say(note)
    if arguments.predictions is not None:
        scores = task.score_predictions(arguments.predictions, dataset, arguments.split, options)
    else:
        workspace = Workspace.find()
        bundle = find_model(arguments.model, workspace)
        require_task(bundle, task)
        cache = None if workspace is None else workspace.cache
        scores = task.score_model(bundle, dataset, arguments.split, cache, options)
    report = summarize(scores)
    return Result(report, text.metrics(report, task.headline))


def _predict(arguments: Namespace) -> Result:
    bundle = find_model(arguments.model, Workspace.find())
    if bundle.task.command != arguments.command:
        raise InputError(
            f"{arguments.model} is a {bundle.settings.task} model. Use `perdure "
            f"{bundle.task.command}`."
        )
    options = _options(arguments, "inputs", "out")
    result = bundle.task.predict(bundle, arguments.inputs, arguments.out, options)
    found = f"{text.objects(result['objects'])}\n" if "objects" in result else ""
    found += f"{text.tracks(result['tracks'])}\n" if "tracks" in result else ""
    if result.get("changes"):
        found += f"\n{text.changes(result['changes'], result['units'])}\n\n"
    return Result(result, f"{found}Wrote {len(result['files'])} files in {arguments.out}.")


def _stage(arguments: Namespace) -> Result:
    run_stage(Workspace.current(), arguments.name)
    return Result({"stage": arguments.name})


COMMANDS: dict[str, Callable[[Namespace], Result]] = {
    "demo": _demo,
    "generate": _generate,
    "clips": _clips,
    "init": _init,
    "check": _check,
    "retrain": _retrain,
    "evaluate": _evaluate,
    "predict": _predict,
    "detect": _predict,
    "ablate": unattended_commands.ablate,
    "schedule": unattended_commands.schedule,
    "doctor": unattended_commands.doctor,
    "models": registry_commands.models,
    "history": registry_commands.history,
    "promote": registry_commands.promote,
    "rollback": registry_commands.rollback,
    "export": registry_commands.export,
    "runs": registry_commands.runs,
    "reproduce": registry_commands.reproduce,
    "ui": viewing_commands.ui,
    "report": viewing_commands.report,
    "stage": _stage,
}
