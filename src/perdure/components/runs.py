"""Listing runs, and saying what differs between them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from math import isfinite
from typing import Any

from perdure.components.registry import Registry
from perdure.components.task import AnyTask
from perdure.components.tracking import PARENT, STOPPED, Run
from perdure.core.config import flatten
from perdure.core.errors import InputError
from perdure.metrics import compare

_SHORTEST_ID = 6
_TAGS = ("kind", "error", "data_hash", "code_digest", PARENT, STOPPED)


def list_runs(
    registry: Registry, metrics: Sequence[str], only: Sequence[Run] | None = None
) -> list[dict[str, Any]]:
    """Every run, or only some, the newest first."""
    tracker, values = registry.tracker, defaultdict[str, dict[str, Any]](dict)
    which, chosen = "r.experiment_id = :id", dict[str, object](id=int(tracker.experiment))
    if only is not None:
        which, chosen = "r.run_uuid IN :ids", {"ids": [run.id for run in only]}
    for table, keys in (("tags", _TAGS), ("latest_metrics", metrics)):
        query = (
            f"SELECT t.run_uuid, t.key, t.value FROM runs r JOIN {table} t ON t.run_uuid = "
            f"r.run_uuid WHERE {which} AND t.key IN :keys"
        )
        for run_id, key, value in tracker.select(query, **chosen, keys=list(keys)):
            values[run_id][key] = value
    query = "SELECT run_id, version FROM model_versions WHERE name = :name"
    versions = dict(map(tuple, tracker.select(query, name=registry.name)))
    query = (
        f"SELECT run_uuid, name, status, start_time, end_time FROM runs r WHERE {which} "
        "AND lifecycle_stage = 'active' ORDER BY start_time DESC"
    )
    return [
        {
            "run_id": run_id,
            "name": name,
            "kind": own.get("kind"),
            "status": "STOPPED" if STOPPED in own else status,
            "error": own.get("error"),
            "started": datetime.fromtimestamp(start / 1000, UTC).isoformat(timespec="seconds"),
            "seconds": (end - start) / 1000 if end and status != "RUNNING" else None,
            "parent": own.get(PARENT),
            "version": versions.get(run_id),
            "data_hash": own.get("data_hash"),
            "code": own.get("code_digest"),
            "metrics": {metric: own.get(metric) for metric in metrics},
        }
        for run_id, name, status, start, end in tracker.select(query, **chosen)
        for own in [values[run_id]]
    ]


def find_run(registry: Registry, reference: str) -> Run:
    """A run by its version, its alias, or the start of its id."""
    if len(reference) < _SHORTEST_ID or reference in registry.aliases():
        return registry.get(reference).run
    query = (
        "SELECT run_uuid FROM runs WHERE experiment_id = :id AND lifecycle_stage = 'active' "
        "AND substr(run_uuid, 1, :length) = :start"
    )
    tracker = registry.tracker
    found = tracker.select(
        query, id=int(tracker.experiment), length=len(reference), start=reference
    )
    if len(found) != 1:
        raise InputError(
            f"{len(found)} runs start with '{reference}'. Take an id from `perdure runs`."
        )
    return tracker.run(found[0][0])


def _differing(documents: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    keys = dict.fromkeys(key for document in documents for key in document)
    rows = {key: [document.get(key) for document in documents] for key in keys}
    return {key: row for key, row in rows.items() if any(value != row[0] for value in row)}


def compare_runs(registry: Registry, task: AnyTask, runs: Sequence[Run]) -> dict[str, Any]:
    """What differs between runs, and each later one's paired gain over the first."""
    listed = {run["run_id"]: run for run in list_runs(registry, task.headline, runs)}
    code = [{k[5:]: v for k, v in run.tags.items() if k.startswith("code_")} for run in runs]
    return {
        "runs": [listed[run.id] for run in runs],
        "config": _differing([flatten(run.read_json("settings.json") or {}) for run in runs]),
        "data": _differing([{"hash": run.tags.get("data_hash")} for run in runs]),
        "training_data": [_training_data(runs[0], run) for run in runs[1:]],
        "code": _differing(code),
        "environment": _differing([flatten(r.read_json("environment.json") or {}) for r in runs]),
        "gains": [_gains(task, runs[0], run) for run in runs[1:]],
    }


def _training_data(first: Run, other: Run) -> dict[str, list[str]] | None:
    """The scenes that only one of two runs trained on, or that differ between them."""
    held: list[dict[str, set[str]]] = [{}, {}]
    for scenes, run in zip(held, (first, other), strict=True):
        if (items := run.read_json("model/trained_on.json")) is None:
            return None
        for item in items:
            scenes.setdefault(item["scene"], set()).add(item.get("digest"))
    before, after = held
    return {
        "added": sorted(after.keys() - before.keys()),
        "removed": sorted(before.keys() - after.keys()),
        "changed": sorted(
            name for name in before.keys() & after.keys() if before[name] != after[name]
        ),
    }


def common_exam(runs: Sequence[Run]) -> str | None:
    """The data on which all these runs were scored, the latest of any of them if possible."""
    held = [
        {name.removesuffix(".json") for name in (r.artifacts / "scores").listing()} for r in runs
    ]
    common = set.intersection(*held)
    latest = sorted(runs, key=lambda run: -run.record.info.start_time)
    return next(
        (e for e in [*(r.tags.get("exam") for r in latest), *sorted(common)] if e in common), None
    )


def _gains(task: AnyTask, first: Run, other: Run) -> dict[str, Any] | None:
    """Two-sided 95% intervals, by metric. None unless both were scored on the same data."""
    if (exam := common_exam([first, other])) is None:
        return None
    old, new = (task.read_scores(run.read_json(f"scores/{exam}.json")) for run in (first, other))
    return {
        "/".join(key): {
            name: value if isfinite(value) else None
            for name, value in (asdict(difference) | {"gain": difference.gain}).items()
        }
        for key, difference in compare(old, new, confidence=0.975).items()
    }
