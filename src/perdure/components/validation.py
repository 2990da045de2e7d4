"""Running a task's expectations through Great Expectations, and reporting what failed."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

from perdure.components.settings import Settings
from perdure.components.task import AnyTask, Dataset
from perdure.components.workspace import Workspace
from perdure.core.errors import InputError, PerdureError
from perdure.core.files import value_digest, write_json, write_text
from perdure.core.progress import say

Row = Mapping[str, Any]
_PRINTED = 20


@dataclass(frozen=True)
class Rule:
    """One column of measurements must lie between two bounds."""

    name: str
    description: str
    column: str
    explain: Callable[[Row], str]
    """For a row that fails: the file, the cause and the fix."""
    low: float | None = None
    high: float | None = None
    waivable: bool = False
    """True for a heuristic, which unusual but sound data can trip."""

    def fails(self, row: Row) -> bool:
        """The verdict on one row, for commands too brief to import Great Expectations."""
        value = row[self.column]
        return not (self.low is None or value >= self.low) or not (
            self.high is None or value <= self.high
        )


@dataclass(frozen=True)
class Suite:
    name: str
    rows: Sequence[Row]
    """`scene` names a row's scene, and `_excused` the rules that it may fail. Other keys that
    start with `_` are for `Rule.explain` alone."""
    rules: Sequence[Rule]


@dataclass(frozen=True)
class Inspection:
    suites: Sequence[Suite]
    totals: dict[str, int]
    notes: Sequence[str] = ()


def validate(inspection: Inspection, waive: Collection[str], folder: Path) -> dict[str, Any]:
    """Run the suites and write their report into `folder`.

    The page is Perdure's own, because Data Docs loads scripts and a logo from other hosts.
    """
    import jinja2

    waivable = sorted({r.name for suite in inspection.suites for r in suite.rules if r.waivable})
    for entry in waive:
        if entry.partition(":")[0] not in waivable:
            raise InputError(f"'{entry}' cannot be waived. These can: {', '.join(waivable)}.")
    problems: list[dict[str, Any]] = []
    waived: list[dict[str, Any]] = []
    pages, results = [], []
    for suite in (suite for suite in inspection.suites if suite.rows):
        frame, failures, result = _run(suite)
        pages.append((suite, frame, failures))
        results.append(result)
        for rule, failed in zip(suite.rules, failures, strict=True):
            for row in (suite.rows[index] for index in failed):
                scene, message = row.get("scene"), rule.explain(row)
                message = f"Scene {scene}: {message}" if scene else message
                excused = rule.waivable and (rule.name in waive or f"{rule.name}:{scene}" in waive)
                excused |= rule.name in row.get("_excused", ())
                finding = {"rule": rule.name, "scene": scene, "message": message}
                (waived if excused else problems).append(finding)
    if not results:
        raise InputError("The dataset holds nothing to check. Add scenes to it.")
    page = folder / "index.html"
    report = {
        "ok": not problems,
        "problems": problems,
        "waived": waived,
        "notes": list(inspection.notes),
        **inspection.totals,
    }
    source = resources.files(__package__).joinpath("templates/validation.html").read_text("utf-8")
    template = jinja2.Template(source, autoescape=True)
    write_text(page, template.render(report=report, totals=inspection.totals, suites=pages))
    write_json(folder / "results.json", results)
    summary = {"ok": not problems, "problems": problems[:_PRINTED], "totals": inspection.totals}
    write_json(folder / "summary.json", summary)
    return report | {"report": str(page)}


def require_valid(
    workspace: Workspace, task: AnyTask, settings: Settings, dataset: Dataset
) -> dict[str, Any]:
    """The report on data that is fit to train on. Other data raises."""
    record = workspace.internal / "measured" / f"{value_digest(str(dataset.root))[:16]}.json"
    inspection = task.inspect(dataset, True, record)
    report = validate(inspection, settings.check.waive, workspace.reports / "validation")
    for remark in remarks(report):
        say(remark)
    if not report["ok"]:
        raise failure(report)
    return report


def unreadable(message: str) -> dict[str, Any]:
    """The report on a dataset that cannot even be opened."""
    problem = {"rule": "unreadable", "scene": None, "message": message}
    totals = dict.fromkeys(("scenes", "scans", "points", "instances", "colored_scans"), 0)
    return {"ok": False, "problems": [problem], "waived": [], "notes": [], **totals, "report": None}


def remarks(report: Mapping[str, Any]) -> list[str]:
    """What a user should read about data that passed."""
    waived = [f"{len(report['waived']):,} findings were let through; see the report."]
    return [*report["notes"], *waived * bool(report["waived"])]


def failure(report: Mapping[str, Any]) -> InputError:
    """The error for a report that is not ok."""
    problems = report["problems"]
    lines = [f"  [{problem['rule']}] {problem['message']}" for problem in problems[:_PRINTED]]
    if len(problems) > _PRINTED:
        lines.append(f"  ... and {len(problems) - _PRINTED} more.")
    return InputError(
        "\n".join(["The data failed its checks.", *lines, f"Report: {report['report']}"])
    )


def _run(suite: Suite) -> tuple[Any, list[list[int]], dict[str, Any]]:
    """The suite's table, the rows that fail each rule, and Great Expectations' own result."""
    import great_expectations as gx
    import pandas as pd
    from great_expectations import expectations as expect
    from great_expectations.data_context.types.base import ProgressBarsConfig

    frame = pd.DataFrame([{k: v for k, v in row.items() if k[0] != "_"} for row in suite.rows])
    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = ProgressBarsConfig(globally=False)
    asset = context.data_sources.add_pandas("dataset").add_dataframe_asset(suite.name)
    batch = asset.add_batch_definition_whole_dataframe("all").get_batch({"dataframe": frame})
    ranges = [
        expect.ExpectColumnValuesToBeBetween(
            column=rule.column, min_value=rule.low, max_value=rule.high, meta={"rule": index}
        )
        for index, rule in enumerate(suite.rules)
    ]
    # A range passes on nulls and on an empty table, so a measurement that failed would go unseen.
    guards = [
        expect.ExpectTableRowCountToBeBetween(min_value=1),
        *(expect.ExpectColumnValuesToNotBeNull(column=rule.column) for rule in suite.rules),
    ]
    result = batch.validate(
        gx.ExpectationSuite(suite.name, expectations=[*ranges, *guards]), result_format="COMPLETE"
    )
    failures: list[list[int]] = [[] for _ in suite.rules]
    for outcome in (outcome for outcome in result.results if not outcome.success):
        config: Any = outcome.expectation_config
        rows = outcome.result.get("unexpected_index_list")
        if "rule" not in config.meta or not rows:
            raise PerdureError(
                f"The check of '{config.kwargs.get('column')}' in {suite.name} could not be "
                "measured. This is a fault in Perdure; please report it."
            )
        failures[config.meta["rule"]] = rows
    return frame, failures, result.to_json_dict()
