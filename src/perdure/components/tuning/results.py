"""What a grid found: its table, the effect of each switch, and its winner."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any

from perdure.components.exam import Exam
from perdure.components.tuning.grid import Design, Trial, label
from perdure.components.tuning.trials import Attempt
from perdure.metrics import Scores
from perdure.metrics.bootstrap import Key
from perdure.metrics.effects import Resampled

ABLATION_FORMAT = 1


def _at(report: Any, key: Key) -> Any:
    return reduce(lambda section, name: (section or {}).get(name), key, report)


def _spread(values: Iterable[float | None]) -> dict[str, float | None]:
    present = [value for value in values if value is not None]
    return {
        "mean": statistics.fmean(present) if present else None,
        "sd": statistics.stdev(present) if len(present) > 1 else None,
    }


def conclude(design: Design, attempts: Sequence[Attempt], exam: Exam) -> dict[str, Any]:
    """The grid's result, as it is stored and printed."""
    metric, columns = design.trials[0].settings.gate.metric, exam.task.table_columns
    members: defaultdict[str, list[tuple[Trial, Attempt]]] = defaultdict(list)
    for trial, attempt in zip(design.trials, attempts, strict=True):
        members[label(trial.cell)].append((trial, attempt))
    cells, candidates = [], []
    for own in members.values():
        done = [attempt for _, attempt in own if attempt.status == "FINISHED"]
        cells.append(
            {
                "cell": own[0][0].cell,
                "seeds": len(done),
                "unfinished": [a.status for _, a in own if a.status != "FINISHED"],
                "run_ids": [attempt.run.id for _, attempt in own if attempt.run],
                "values": {n: _spread(_at(a.metrics, k) for a in done) for n, k in columns.items()},
            }
        )
        if scored := [attempt for attempt in done if attempt.metrics.get(metric) is not None]:
            mean = statistics.fmean(attempt.metrics[metric] for attempt in scored)
            best = max(scored, key=lambda attempt: attempt.metrics[metric])
            candidates.append((mean, _trial(best.trial, best)))
    return {
        "format": ABLATION_FORMAT,
        "grid": design.name,
        "metric": metric,
        "confidence": exam.settings.evaluate.confidence,
        "columns": list(columns),
        "trials": [_trial(*pair) for pair in zip(design.trials, attempts, strict=True)],
        "left_out": design.left_out,
        "cells": cells,
        "effects": _effects(design, attempts, exam),
        "winner": max(candidates, key=lambda pair: pair[0])[1] if candidates else None,
    }


def _trial(trial: Trial, attempt: Attempt) -> dict[str, Any]:
    return {
        "name": trial.name,
        "overrides": trial.overrides,
        "run_id": attempt.run and attempt.run.id,
        "version": attempt.version and attempt.version.number,
        "status": attempt.status,
        "reused": attempt.reused,
        "seconds": attempt.seconds,
        "error": attempt.error,
        "metrics": attempt.metrics or None,
    }


def _effects(design: Design, attempts: Sequence[Attempt], exam: Exam) -> list[dict[str, Any]]:
    """Each level against the first of its axis, over the pairs that differ in nothing else."""
    finished = [
        (trial, attempt.scores)
        for trial, attempt in zip(design.trials, attempts, strict=True)
        if attempt.scores is not None
    ]
    # ASHA keeps the luckier trials, which would bias every comparison.
    if not finished or design.grid.asha is not None:
        return []
    columns, evaluate = exam.task.table_columns, exam.settings.evaluate
    resampled = Resampled(
        [scores for _, scores in finished], list(columns.values()), evaluate.draws
    )
    effects = []
    for axis in design.axes:
        at: defaultdict[str, dict[tuple[str, int], Scores]] = defaultdict(dict)
        for trial, scores in finished:
            others = label({key: level for key, level in trial.cell.items() if key != axis})
            at[label(trial.cell[axis])][others, trial.settings.train.seed] = scores
        base, *levels = dict.fromkeys(label(trial.cell[axis]) for trial in design.trials)
        for level in levels:
            pairs = defaultdict(list)
            for match in sorted(at[base].keys() & at[level].keys()):
                pairs[match[0]].append((at[base][match], at[level][match]))
            if pairs:
                found = resampled.effect(list(pairs.values()), evaluate.confidence)
                effects.append(
                    {
                        "axis": axis,
                        "from": base,
                        "to": level,
                        "pairs": sum(map(len, pairs.values())),
                        "over_seeds": any(len(seeds) > 1 for seeds in pairs.values()),
                        "values": dict(zip(columns, map(vars, found), strict=True)),
                    }
                )
    return effects
