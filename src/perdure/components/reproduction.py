"""Setting up a new workspace with the data and the settings that made a version."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from perdure.components.creation import create_workspace
from perdure.components.data_versions import restore_data
from perdure.components.models import export_model
from perdure.components.provenance import code_version, environment
from perdure.components.registry import Registry
from perdure.components.settings import EXTRA
from perdure.components.versioning import open_pipeline
from perdure.components.workspace import Workspace
from perdure.core.config import flatten, override
from perdure.core.errors import InputError
from perdure.core.files import read_cached_json, require_empty, write_json

_DECIDING = ("cpu_capability", "gpus", "packages.torch", "packages.numpy", "packages.numba")


@dataclass(frozen=True)
class Reproduction:
    workspace: Workspace
    version: int
    threads: int | None
    """Sums are taken in another order on another number of threads."""
    expected: Any
    """The version's metrics on this data."""
    warnings: list[str]


def restore_version(source: Workspace, reference: str, folder: Path) -> Reproduction:
    """The new workspace has embedded services, so it changes nothing that is shared."""
    registry = Registry(source)
    version = registry.get(reference)
    bundle, root = version.bundle(), folder.resolve()
    card, marker = bundle.card, root / ".perdure" / "reproduces.json"
    if read_cached_json(marker).get("run_id") != card.run_id:
        require_empty(folder)
        write_json(marker, {"run_id": card.run_id})
    if not (root / "params.yaml").exists():
        with open_pipeline(source) as pipeline:
            restore_data(card.data_hash, root / "data", pipeline.stores())
        overrides = [f"data.extra=data/{EXTRA}"] if card.mixed else []
        if card.ancestors:
            if (ancestor := registry.find(card.ancestors[0])) is None:
                raise InputError(
                    f"Version {version.number} was warm-started from "
                    f"{bundle.settings.train.warm_start}, which is not in this registry. "
                    "Retrain it from that folder, with the settings in its bundle.json."
                )
            if not (root / "start" / "bundle.json").exists():
                export_model(ancestor.bundle(), root / "start")
            overrides.append("train.warm_start=start")
        create_workspace(root, override(bundle.settings, overrides))
    warnings = []
    if code_version()["digest"] != card.code["digest"]:
        made_by = ", ".join(f"{key} {value}" for key, value in card.code.items())
        warnings.append(f"Version {version.number} was trained by different code ({made_by}).")
    then, now = flatten(version.run.read_json("environment.json") or {}), flatten(environment())
    warnings += [
        f"{key} was {then[key]}, and is {now.get(key)} here."
        for key in _DECIDING
        if key in then and then[key] != now.get(key)
    ]
    expected = version.run.read_json(f"metrics/{card.data_hash}.json")
    return Reproduction(Workspace(root), version.number, then.get("threads"), expected, warnings)
