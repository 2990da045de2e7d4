"""Frozen settings, YAML files and `key=value` overrides."""

import copy
import difflib
import io
from collections.abc import Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from perdure.core.errors import InputError

MAX_YAML_BYTES = 16 * 2**20


class Config(BaseModel):
    """Base of all settings: immutable, with unknown keys and non-finite numbers refused."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


_Config = TypeVar("_Config", bound=BaseModel)


def read_yaml(path: Path, *, typed: bool = True) -> dict[str, Any]:
    """The mapping in a YAML file. Untyped, every scalar stays text, so `007` keeps its zeros."""
    if path.stat().st_size > MAX_YAML_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_YAML_BYTES >> 20} MB for a YAML file.")
    try:
        document = _load(path.read_bytes(), "safe" if typed else "base")
    except YAMLError as error:
        words = str(error).split("To suppress this check")[0].replace('in "<file>",', "on").split()
        cause = " ".join(words)
        raise InputError(f"{path} is not valid YAML: {cause}. Correct that line.") from error
    if not isinstance(document, dict):
        raise InputError(f"{path} must hold `key: value` lines, but is empty or a plain list.")
    return copy.deepcopy(document)


@lru_cache(8)
def _load(content: bytes, kind: str) -> Any:
    """Parsing is slow, and one command reads the same few files many times."""
    return YAML(typ=kind, pure=True).load(io.BytesIO(content))


def to_yaml(document: Mapping[str, Any]) -> str:
    yaml = YAML(typ="safe", pure=True)
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.representer.add_representer(
        list, lambda out, items: out.represent_sequence("tag:yaml.org,2002:seq", items, True)
    )
    yaml.default_flow_style = False
    yaml.width = 4096
    text = io.StringIO()
    yaml.dump(dict(document), text)
    return text.getvalue()


def flatten(document: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """`{"a": {"b": 1}}` as `{"a.b": 1}`."""
    flat: dict[str, Any] = {}
    for key, value in document.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def parse(kind: type[_Config], document: Any, origin: object) -> _Config:
    """Validate `document`. An error names `origin` and each key at fault."""
    try:
        return kind.model_validate(document)
    except ValidationError as error:
        faults = []
        for fault in error.errors()[:10]:
            key = ".".join(map(str, fault["loc"]))
            if fault["type"] == "extra_forbidden":
                cause = "unknown key; check its spelling or remove it"
            elif fault["type"] == "missing":
                cause = "missing; add it"
            elif fault["type"] == "value_error":
                cause = fault["msg"].removeprefix("Value error, ")
            else:
                cause = f"{fault['msg']}, not {fault['input']!r:.60}"
            faults.append(f"{key}: {cause}" if key else cause)
        raise InputError(f"{origin}: {'; '.join(faults)}.") from error


def override(
    settings: _Config, assignments: Iterable[str], origin: object = "Settings on the command line"
) -> _Config:
    """`settings` with each `dotted.key=value` applied. Values are read as YAML."""
    document = copy.deepcopy(settings.model_dump(mode="json"))
    known, replaced = flatten(document), list[str]()
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise InputError(f"'{assignment}' is not a setting. Write settings as key=value.")
        if any(name.startswith(f"{key}.") for name in known):
            # A section given as a whole may be of another kind, with other keys.
            replaced.append(key)
        elif key not in known and key.rpartition(".")[0] not in replaced:
            close = [name for name in known if name.endswith(f".{key}")]
            close = close or difflib.get_close_matches(key, known, n=3)
            hint = f"Did you mean {' or '.join(close)}?" if close else f"Known: {', '.join(known)}."
            raise InputError(f"Unknown setting '{key}'. {hint}")
        *parents, leaf = key.split(".")
        section = document
        for parent in parents:
            section = section.setdefault(parent, {})
            if not isinstance(section, dict):
                raise InputError(f"{key} lies in {parent}, which was set to a single value.")
        try:
            section[leaf] = YAML(typ="safe", pure=True).load(text)
        except YAMLError as error:
            raise InputError(f"The value of {key} is not valid YAML. Quote it.") from error
    return parse(type(settings), document, origin)
