"""Results as text for people."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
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
    rows = [
        ["pass" if check["passed"] else "FAIL", check["reason"]] for check in document["checks"]
    ]
    rows += [["note", "Judged on the test split."]] * (document["split"] == "test")
    return table([*rows, *(["note", note] for note in document["notes"])])


def reign(outcome: Mapping[str, Any]) -> str:
    champion = outcome["champion"]
    return f"the champion is version {champion}" if champion else "no champion yet"


def runs(listed: Sequence[Mapping[str, Any]]) -> str:
    metrics = list(listed[0]["metrics"])[:3]
    rows = [
        [
            *(run["run_id"][:8], run["started"][:16], run["kind"], run["status"].lower()),
            *(run["version"], (run["data_hash"] or "-")[:8], (run["code"] or "-")[:8]),
            *map(run["metrics"].get, metrics),
            run["name"],
        ]
        for run in listed
    ]
    head = ["run", "started (UTC)", "kind", "status", "version", "data", "code", *metrics, "name"]
    return table([head, *rows])


def comparison(found: Mapping[str, Any]) -> str:
    ids = [run["run_id"][:8] for run in found["runs"]]
    parts = [runs(found["runs"])]
    for section in ("config", "data", "code", "environment") if ids[1:] else ():
        rows = [[key, *map(str, values)] for key, values in found[section].items()]
        parts.append(table([[section, *ids], *rows]) if rows else f"The same {section}.")
    for name, scenes, gains in zip(ids[1:], found["training_data"], found["gains"], strict=True):
        for verb, names in (item for item in (scenes or {}).items() if item[1]):
            shown = ", ".join(names[:5]) + ", ..." * (len(names) > 5)
            parts.append(_cell(f"Training scenes {verb} in {name}: {len(names)} ({shown})"))
        rows = [
            [
                key,
                gain["gain"],
                _interval(None if gain["low"] is None else [gain["low"], gain["high"]]),
            ]
            for key, gain in (gains or {}).items()
            if "/" not in key
        ]
        head = [f"{name} against {ids[0]}", "gain", "95% interval"]
        parts.append(table([head, *rows]) if rows else f"{name} and {ids[0]} share no scored data.")
    return "\n\n".join(parts)


def schedules(state: Mapping[str, Any]) -> str:
    if not state["schedules"]:
        return "No schedules. Add one with `perdure schedule --cron '0 3 * * *'`."
    rows = [
        [s["name"], s["cron"], s["timezone"], s["next"] or "paused", " ".join(s["overrides"])]
        for s in state["schedules"]
    ]
    parts = [table([["name", "cron", "timezone", "next", "settings"], *rows])]
    if state["ticks"]:
        ticks = [
            [t["time"], t["state"], (t["message"] or "").split("\n")[0]] for t in state["ticks"]
        ]
        parts.append(table([["tick", "state", "message"], *ticks]))
    if not state["serving"]:
        parts.append("Nothing is serving these. Start `perdure schedule serve`.")
    return "\n\n".join(parts)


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


def tracks(found: Sequence[Mapping[str, Any]]) -> str:
    keys = ["id", "class", "score", "first_frame", "last_frame", "frames"]
    rows = [[track[key] for key in keys] for track in found]
    return table([[key.replace("_", " ") for key in keys], *rows]) if rows else "No objects found."


def changes(found: Sequence[Mapping[str, Any]], units: str) -> str:
    """For each pair of scans, a count of each status and a line for all that is not static."""
    blocks = []
    for (before, after), group in groupby(
        found, lambda change: (change["before"], change["after"])
    ):
        own = list(group)
        counts = Counter(change["status"].replace("_", " ") for change in own)
        summary = ", ".join(f"{count} {status}" for status, count in counts.most_common())
        rows = [
            ["", c["instance"], c["class"], _happened(c, units)]
            for c in own
            if c["status"] != "static"
        ]
        blocks += [_cell(f"From {before} to {after}: {summary}."), *([table(rows)] if rows else [])]
    return "\n".join(blocks)


def _happened(change: Mapping[str, Any], units: str) -> str:
    if change["status"] == "moved":
        distance = f"{float(format(change['distance'], '.3g')):g} {units}"
        return f"moved by {distance} and turned by {change['degrees']:.0f} degrees"
    if change["status"] == "not_observed":
        scan = change["after" if change["seen_before"] else "before"]
        return f"its place was not observed in {scan}"
    return "came back" if change["returned"] else str(change["status"])
