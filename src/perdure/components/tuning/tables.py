"""A grid's result as tables, for the terminal and as Markdown, CSV and LaTeX."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from perdure.components.tuning.grid import label
from perdure.core.tables import csv_text

Rows = list[list[str]]
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"} | {
    "±": r"$\pm$",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    **{character: f"\\{character}" for character in "&%$#_{}"},
}


def _number(value: float | None, sign: str = "") -> str:
    return "-" if value is None else f"{value:{sign}.3f}"


def cell_rows(result: Mapping[str, Any]) -> Rows:
    """The mean of each cell, with its standard deviation over the seeds."""
    rows = [[*result["cells"][0]["cell"], "seeds", *result["columns"]]]
    for cell in result["cells"]:
        lacking = [f"{n} {status.lower()}" for status, n in Counter(cell["unfinished"]).items()]
        values = [
            _number(value["mean"]) + ("" if value["sd"] is None else f" ± {value['sd']:.3f}")
            for value in cell["values"].values()
        ]
        seeds = ", ".join([str(cell["seeds"]), *lacking])
        rows.append([*map(label, cell["cell"].values()), seeds, *values])
    return rows


def effect_rows(result: Mapping[str, Any], columns: int | None = None) -> Rows:
    rows = [["switch", "change", "pairs", *result["columns"][:columns]]]
    for effect in result["effects"]:
        values = [
            _number(value["mean"], "+")
            + ("" if value["low"] is None else f" ({value['low']:+.3f} to {value['high']:+.3f})")
            for value in list(effect["values"].values())[:columns]
        ]
        change = f"{effect['from']} to {effect['to']}"
        rows.append([effect["axis"], change, str(effect["pairs"]), *values])
    return rows


def effect_caption(result: Mapping[str, Any]) -> str:
    over_seeds = all(effect["over_seeds"] for effect in result["effects"])
    sources = "scenes and seeds" if over_seeds else "scenes alone where there is one seed"
    return f"The effect of each switch, with {result['confidence']:.0%} intervals over {sources}"


def _markdown(rows: Rows) -> str:
    escaped = [
        [re.sub(r"([\\`*_\[\]<>|&])", r"\\\1", " ".join(c.split())) for c in r] for r in rows
    ]
    lines = [escaped[0], ["---"] * len(rows[0]), *escaped[1:]]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _latex(rows: Rows) -> str:
    table = str.maketrans(_LATEX)
    head, *body = (
        " & ".join(" ".join(c.split()).translate(table) for c in r) + r" \\" for r in rows
    )
    start = rf"\begin{{tabular}}{{{'l' * len(rows[0])}}}"
    return "\n".join([start, r"\hline", head, r"\hline", *body, r"\hline", r"\end{tabular}", ""])


def _csv(entries: Sequence[tuple[Mapping[str, Any], Mapping[str, Any]]]) -> str:
    """Unrounded, with a column for each part of each value."""
    rows = [
        {**names, **{f"{c} {part}": v for c, own in values.items() for part, v in own.items()}}
        for names, values in entries
    ]
    return csv_text([list(rows[0]), *(row.values() for row in rows)])


def table_files(result: Mapping[str, Any]) -> dict[str, str]:
    cells = [
        (
            {k: v if type(v) in (int, float) else label(v) for k, v in c["cell"].items()}
            | {"seeds": c["seeds"]},
            c["values"],
        )
        for c in result["cells"]
    ]
    files = {
        "table.md": _markdown(cell_rows(result)),
        "table.tex": _latex(cell_rows(result)),
        "table.csv": _csv(cells),
    }
    if result["effects"]:
        names = ("axis", "from", "to", "pairs")
        files["table.md"] += f"\n{effect_caption(result)}:\n\n{_markdown(effect_rows(result))}"
        files["effects.tex"] = _latex(effect_rows(result))
        files["effects.csv"] = _csv(
            [({n: e[n] for n in names}, e["values"]) for e in result["effects"]]
        )
    return files
