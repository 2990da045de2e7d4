"""Results as text for people."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any


def table(rows: Iterable[Sequence[object]]) -> str:
    cells = [[_cell(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.3f}"
    # Names come from users' files, and must not be able to drive the terminal.
    return "-" if value is None else "".join(c if c.isprintable() else "?" for c in str(value))


def _interval(bounds: Sequence[float] | None) -> str | None:
    return f"{bounds[0]:.3f} to {bounds[1]:.3f}" if bounds else None


def metrics(report: Mapping[str, Any], headline: Sequence[str]) -> str:
    intervals = report["intervals"]
    rows = [[name, report[name], _interval(intervals[name])] for name in headline]
    tables = [table([["metric", "value", f"interval over {report['scenes']} scenes"], *rows])]
    for key in (key for key in report if key.startswith("by_")):
        columns = list(next(iter(report[key].values())))
        rows = [
            [name, *values.values(), _interval(intervals[key][name][columns[0]])]
            for name, values in report[key].items()
        ]
        tables.append(table([[key.removeprefix("by_"), *columns, f"{columns[0]} interval"], *rows]))
    return "\n\n".join(tables)


def verdict(document: Mapping[str, Any]) -> str:
    return table(
        ["pass" if check["passed"] else "FAIL", check["reason"]] for check in document["checks"]
    )


def plan(steps: Mapping[str, Sequence[str]]) -> str:
    return table(
        [name, "would run" if reasons else "up to date", "; ".join(reasons)]
        for name, reasons in steps.items()
    )


def objects(found: Sequence[Mapping[str, Any]]) -> str:
    rows = [
        [o["instance"], o["class"], o["score"], ", ".join(scan["file"] for scan in o["scans"])]
        for o in found
    ]
    return (
        table([["instance", "class", "score", "seen in"], *rows]) if rows else "No objects found."
    )
