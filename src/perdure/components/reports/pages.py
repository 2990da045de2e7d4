"""Rendering a page, for the server or as one file that opens offline."""

import base64
import gzip
from collections.abc import Mapping
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import jinja2

from perdure import __version__

STATIC = Path(__file__).parent / "static"
# The JavaScript libraries come inside Python packages, which need not be imported for that.
_LIBRARIES = {
    "plotly.js": ("plotly", "plotly/package_data/plotly.min.js"),
    "three.js": ("nicegui", "nicegui/elements/scene/dist/index.js"),
}


@cache
def assets() -> dict[str, Path]:
    """Every file that a page may ask for by name."""
    found = {name: Path(str(distribution(d).locate_file(p))) for name, (d, p) in _LIBRARIES.items()}
    return found | {path.name: path for path in STATIC.iterdir()}


def _number(value: float | None, sign: str = "") -> str:
    return "-" if value is None else f"{value:{sign}.3f}"


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    larger = (("d", 86400), ("h", 3600), ("min", 60))
    unit, size = next((pair for pair in larger if seconds >= 2 * pair[1]), ("s", 1))
    return f"{seconds / size:.0f} {unit}"


def environment(*more: Path) -> jinja2.Environment:
    loader = jinja2.FileSystemLoader([Path(__file__).parent / "templates", *more])
    made = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    made.filters |= {
        "number": _number,
        "duration": _duration,
        "moment": lambda text: (
            f"{text[:16].replace('T', ' ')} {text[-6:].replace('+00:00', 'UTC')}"
        ),
    }
    made.globals["release"] = __version__
    return made


def _packed(content: bytes) -> str:
    return base64.b64encode(gzip.compress(content, 4, mtime=0)).decode()


def standalone(
    template: str, context: Mapping[str, Any], views: Mapping[str, bytes] | None = None
) -> str:
    """A page with its styles, its scripts, and the content of the URLs in `views` inside it."""
    libraries = ["plotly.js"] * bool(context.get("plots")) + ["three.js"] * bool(views)
    contents = {f"/static/{name}": assets()[name].read_bytes() for name in libraries} | dict(
        views or {}
    )
    return (
        environment()
        .get_template(template)
        .render(
            **context,
            offline=True,
            embedded={url: _packed(content) for url, content in contents.items()},
            source=lambda name: (STATIC / name).read_text("utf-8"),
        )
    )
