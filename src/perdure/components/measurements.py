"""Measuring the parts of a dataset, and remembering the results while their files stay the same."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from perdure.components.provenance import source_digest
from perdure.core.files import read_cached_json, value_digest, write_json
from perdure.core.progress import map_threads

_Part = TypeVar("_Part")


def measure_parts(
    parts: Sequence[_Part],
    measure: Callable[[_Part], dict[str, Any]],
    identity: Callable[[_Part], Any],
    description: str,
    record: Path | None,
) -> list[dict[str, Any]]:
    """Each part's measurements, as JSON. `identity` is JSON of all that they depend on.

    A part that was `unreadable` is not remembered, since the cause may lie outside its files.
    """
    if record is None:
        return map_threads(measure, parts, description)
    code, before = source_digest(), read_cached_json(record)
    keys = [value_digest([code, identity(part)]) for part in parts]
    found = {key: before[key] for key in keys if key in before}

    def add(row: int) -> None:
        found[keys[row]] = measure(parts[row])

    try:
        map_threads(add, [row for row, key in enumerate(keys) if key not in found], description)
    finally:
        write_json(record, {k: own for k, own in found.items() if not own["unreadable"]}, None)
    return [found[key] for key in keys]
