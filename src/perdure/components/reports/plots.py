"""Figures for Plotly. Colour, dash and marker each tell the series apart."""

import html
from collections.abc import Iterable, Sequence
from typing import Any

_COLORS = ("#56606e", "#0b63c5", "#d9730d", "#8a4fbf", "#0a8f8f", "#b8860b")
_DASHES = ("dash", "solid", "dot", "dashdot", "longdash")
_MARKERS = ("square", "circle", "diamond", "triangle-up", "x")
Figure = dict[str, Any]


def _text(name: object) -> str:
    """Plotly reads tags in any label."""
    return html.escape(str(name), quote=False)


def _series(index: int, name: str, **data: Any) -> dict[str, Any]:
    color = _COLORS[index % len(_COLORS)]
    return {
        "type": "scatter",
        "name": _text(name),
        "line": {"color": color, "dash": _DASHES[index % len(_DASHES)], "width": 2},
        "marker": {"color": color, "symbol": _MARKERS[index % len(_MARKERS)], "size": 8},
    } | data


def _figure(data: list[Any], across: str, up: str, height: int = 300) -> Figure:
    axes = {
        axis: {"title": {"text": _text(title)}, "automargin": True, "gridcolor": "#e8ebef"}
        for axis, title in (("xaxis", across), ("yaxis", up))
    }
    legend = {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom"}
    margin = {"t": 28, "r": 12, "b": 8, "l": 8}
    font = {"family": "system-ui, sans-serif", "size": 12, "color": "#39424e"}
    return {
        "data": data,
        "layout": axes | {"height": height, "legend": legend, "margin": margin, "font": font},
    }


def lines(
    series: Iterable[tuple[str, Sequence[Any], Sequence[Any]]], across: str, up: str
) -> Figure:
    data = [
        _series(index, name, x=x, y=y, mode="lines" if len(x) > 1 else "markers")
        for index, (name, x, y) in enumerate(series)
    ]
    return _figure(data, across, up)


def precision_recall(series: Iterable[tuple[str, Sequence[Any], Sequence[Any]]]) -> Figure:
    figure = lines(series, "recall", "precision")
    for axis in ("xaxis", "yaxis"):
        figure["layout"][axis]["range"] = [-0.02, 1.02]
    return figure


def steps(times: Sequence[str], values: Sequence[Any], names: Sequence[str], up: str) -> Figure:
    labels = {"text": list(map(_text, names)), "textposition": "top center", "cliponaxis": False}
    series = _series(1, "champion", x=times, y=values, mode="lines+markers+text", **labels)
    series["line"]["shape"] = "hv"
    return _figure([series], "", up, 250)


def forest(
    labels: Sequence[str], series: Sequence[tuple[str, Sequence[Any]]], across: str
) -> Figure:
    """A row for each label, with each series' value and interval as (value, low, high)."""
    data = []
    for index, (name, triples) in enumerate(series):
        offset = 0.6 * (index + 0.5) / len(series) - 0.3
        reach = [
            [None if None in (own[0], own[end]) else abs(own[end] - own[0]) for own in triples]
            for end in (2, 1)
        ]
        data.append(
            _series(
                index + 1,
                name,
                x=[own[0] for own in triples],
                y=[row + offset for row in range(len(labels))],
                mode="markers",
                hovertemplate="%{x:+.3f}",
                error_x={"array": reach[0], "arrayminus": reach[1], "width": 0},
            )
        )
    figure = _figure(data, across, "", 90 + len(labels) * (18 + 8 * len(series)))
    ticks = {"tickvals": list(range(len(labels))), "ticktext": list(map(_text, labels))}
    figure["layout"]["yaxis"] |= ticks | {"range": [len(labels) - 0.5, -0.5], "zeroline": False}
    figure["layout"]["xaxis"] |= {"rangemode": "tozero", "zerolinecolor": "#39424e"}
    return figure
