"""The content of the page that compares runs, and of a grid's page."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from perdure.components.registry import Registry
from perdure.components.reports import plots
from perdure.components.runs import common_exam, compare_runs
from perdure.components.task import AnyTask
from perdure.components.tracking import Run
from perdure.components.tuning import tables
from perdure.core.config import flatten
from perdure.metrics import Scores

MAX_RUNS = 12
_CURVE_POINTS = 400


def title_of(run: Mapping[str, Any]) -> str:
    return f"version {run['version']}" if run["version"] else f"run {run['run_id'][:8]}"


def comparison_page(registry: Registry, task: AnyTask, runs: Sequence[Run]) -> dict[str, Any]:
    """The first run is the one that the others are measured against."""
    found = compare_runs(registry, task, runs)
    names, aliases = list(map(title_of, found["runs"])), registry.aliases()
    for run, entry in zip(runs, found["runs"], strict=True):
        entry |= {
            "title": title_of(entry),
            "aliases": [alias for alias, number in aliases.items() if number == entry["version"]],
            "warm_start": run.tags.get("warm_start_run"),
        }
    if len(runs) == 1:
        found["config"] = {
            k: [v] for k, v in flatten(runs[0].read_json("settings.json") or {}).items()
        }
    figures, sections = {"training": _training(registry, runs, names)}, {}
    if (exam := common_exam(runs)) is not None:
        scores = [task.read_scores(run.read_json(f"scores/{exam}.json")) for run in runs]
        sections = _sections(task, scores, found["gains"])
        curves = [own.curves() for own in scores]
        figures["curves"] = {
            name: plots.precision_recall(
                (n, *own.get(name, ([], []))) for n, own in zip(names, curves, strict=True)
            )
            for name in curves[0]
        }
        for title, rows in sections.items() if len(runs) > 1 else ():
            gains = [
                (
                    name,
                    [
                        [(r["gains"][index] or {}).get(k) for k in ("gain", "low", "high")]
                        for r in rows
                    ],
                )
                for index, name in enumerate(names[1:])
            ]
            figures[title] = {
                title: plots.forest([r["name"] for r in rows], gains, f"difference from {names[0]}")
            }
        found |= {"scenes": len(scores[0].scenes), "exam": exam}
    return found | {
        "title": " against ".join([", ".join(names[1:]), names[0]] if names[1:] else names),
        "sections": sections,
        "plots": figures,
    }


def _sections(
    task: AnyTask, scores: Sequence[Scores], gains: Sequence[Any]
) -> dict[str, list[Any]]:
    values = [own.measure(np.ones((len(own.scenes), 1))) for own in scores]
    keys = {(name,): None for name in task.headline} | {
        k: n for k, n in scores[0].slices().items() if n
    }
    sections: dict[str, list[Any]] = {}
    for key, objects in keys.items():
        own = [float(measured[key][0]) if key in measured else np.nan for measured in values]
        if not np.isnan(own).all():
            title = f"{key[0].replace('_', ' ')}: {key[-1]}" if objects else "overall"
            sections.setdefault(title, []).append(
                {
                    "name": key[len(key) > 1],
                    "objects": objects,
                    "scores": [None if np.isnan(value) else value for value in own],
                    "gains": [(of_run or {}).get("/".join(key)) for of_run in gains],
                }
            )
    return sections


def _training(
    registry: Registry, runs: Sequence[Run], names: Sequence[str]
) -> dict[str, plots.Figure]:
    curves = [registry.tracker.curves(run) for run in runs]
    terms = sorted(
        {term for own in curves for term in own}, key=lambda term: (term != "loss", term)
    )

    def series(name: str, points: list[tuple[int, float]]) -> tuple[str, list[int], list[float]]:
        kept = points[:: len(points) // _CURVE_POINTS + 1]
        return name, [step for step, _ in kept], [value for _, value in kept]

    return {
        term: plots.lines(map(series, names, (own.get(term, []) for own in curves)), "step", term)
        for term in terms
    }


def grid_page(result: Mapping[str, Any]) -> dict[str, Any]:
    effects = result["effects"]
    labels = [f"{effect['axis']}: {effect['from']} to {effect['to']}" for effect in effects]
    figures = {
        column: plots.forest(
            labels,
            [
                (
                    column,
                    [[e["values"][column][k] for k in ("mean", "low", "high")] for e in effects],
                )
            ],
            f"effect on {column}",
        )
        for column in (result["columns"] if effects else ())
    }
    head, *rows = tables.cell_rows(result)
    return {
        "title": f"Grid {result['grid']}",
        "result": result,
        "head": head,
        "rows": list(zip(rows, result["cells"], strict=True)),
        "effects": tables.effect_rows(result, 3) if effects else [],
        "caption": tables.effect_caption(result),
        "plots": {"effects": figures} if figures else {},
    }
