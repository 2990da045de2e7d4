"""The commands about models and runs that already exist."""

import os
from argparse import Namespace
from dataclasses import asdict
from typing import Any

from perdure.cli import text
from perdure.cli.result import Result, decided
from perdure.components.models import export_model, find_model
from perdure.components.workspace import Workspace
from perdure.core.errors import InputError
from perdure.core.progress import say


def models(_: Namespace) -> Result:
    workspace = Workspace.current()
    from perdure.components.registry import Registry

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


def history(_: Namespace) -> Result:
    workspace = Workspace.current()
    from perdure.components.registry import Registry

    events = [
        asdict(event) | {"champion": event.champion} for event in Registry(workspace).history()
    ]
    columns = ["time", "action", "version", "champion", "by", "via", "reason"]
    listing = text.table([columns, *([event[name] for name in columns] for event in events)])
    return Result(events, listing if events else "No model has been to the gate yet.")


def promote(arguments: Namespace) -> Result:
    workspace = Workspace.current()
    from perdure.components import promotion

    action = promotion.force if arguments.force else promotion.promote
    outcome = action(workspace, arguments.version, "promote", arguments.reason)
    if outcome.judged:
        return decided(outcome.to_json(), outcome.to_json())
    state = (
        "is the new champion, without the gate" if outcome.promoted else "is already the champion"
    )
    return Result(outcome.to_json(), f"Version {outcome.version.number} {state}.")


def rollback(arguments: Namespace) -> Result:
    workspace = Workspace.current()
    from perdure.components import promotion

    event = promotion.rollback(workspace, "rollback", arguments.reason)
    return Result(
        asdict(event) | {"champion": event.champion},
        f"Version {event.version} is the champion again, in place of version {event.previous}.",
    )


def export(arguments: Namespace) -> Result:
    export_model(find_model(arguments.model, Workspace.find()), arguments.folder)
    return Result({"folder": str(arguments.folder)}, f"Wrote {arguments.folder}.")


def runs(arguments: Namespace) -> Result:
    workspace = Workspace.current()
    from perdure.components.registry import Registry
    from perdure.components.runs import compare_runs, find_run, list_runs

    task, registry = workspace.settings()[0], Registry(workspace)
    if not 1 <= arguments.limit <= 50_000:
        raise InputError("--limit must be from 1 to 50000.")
    if not arguments.runs:
        listed = list_runs(registry, task.headline)[: arguments.limit]
        return Result(
            listed, text.runs(listed) if listed else "No runs yet. Try `perdure retrain`."
        )
    compared = compare_runs(registry, task, [find_run(registry, name) for name in arguments.runs])
    return Result(compared, text.comparison(compared))


def reproduce(arguments: Namespace) -> Result:
    source = Workspace.current()
    from perdure.components.reproduction import restore_version
    from perdure.flows.launch import retrain_now

    restored = restore_version(source, arguments.version, arguments.folder)
    for warning in restored.warnings:
        say(f"Warning: {warning} The metrics may differ.")
    if restored.threads is not None:
        os.environ.update(
            dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(restored.threads))
        )
    result = retrain_now(restored.workspace, [])
    metrics, expected = result["metrics"], restored.expected
    same = None if expected is None else metrics == expected
    headline = restored.workspace.settings()[0].headline
    rows = [[name, (expected or {}).get(name), metrics[name]] for name in headline]
    verdict = {True: "are the same as", False: "differ from", None: "cannot be compared with"}[same]
    return Result(
        {
            "version": restored.version,
            "workspace": str(restored.workspace.root),
            "run_id": result["run_id"],
            "metrics": metrics,
            "expected": expected,
            "same": same,
            "warnings": restored.warnings,
        },
        f"{text.table([['metric', 'then', 'now'], *rows])}\n\n"
        f"The metrics in {arguments.folder} {verdict} those of version {restored.version}.",
    )
