"""A workspace: a folder with settings, versioned data, a stage graph and a model registry."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any, Self

from perdure.components.settings import WORKSPACE_FORMAT, ServicesConfig, Settings
from perdure.components.sources import fetch_source
from perdure.components.store import Store
from perdure.components.task import AnyTask, Dataset, Manifest, open_versioned, task_named
from perdure.core.config import override, parse, read_yaml, to_yaml
from perdure.core.errors import InputError, blaming
from perdure.core.files import is_locked, locked, read_json, write_text

TEMPLATES = {
    "dvc.yaml": "dvc.yaml",
    ".dvc/config": "dvc-config",
    ".dvcignore": "dvcignore",
    ".gitignore": "gitignore",
}
"""The files that are the same in every workspace, and their sources in the package."""

_PARAMS_HEADER = (
    "# The settings of this workspace. `perdure retrain key=value` overrides one for a run.\n"
)


@dataclass(frozen=True)
class Workspace:
    root: Path

    @classmethod
    def find(cls) -> Self | None:
        """The workspace in the current folder, if there is one."""
        root = Path.cwd()
        return cls(root) if (root / "params.yaml").is_file() and (root / ".dvc").is_dir() else None

    @classmethod
    def current(cls) -> Self:
        workspace = cls.find()
        if workspace is None:
            raise InputError(
                f"{Path.cwd()} is not a workspace. Change into one, or make one with "
                "`perdure init DIR --data DATASET`."
            )
        return workspace

    @classmethod
    def create(cls, root: Path, settings: Settings) -> Self:
        for name, template in TEMPLATES.items():
            source = resources.files(__package__).joinpath("templates", template)
            target = root / name
            before = target.read_text("utf-8") + "\n" if target.exists() else ""
            write_text(target, before + source.read_text("utf-8"))
        write_text(root / "params.yaml", _PARAMS_HEADER + to_yaml(settings.model_dump(mode="json")))
        return cls(root.resolve())

    @property
    def data(self) -> Path:
        return self.root / "data"

    @property
    def artifacts(self) -> Path:
        """What the stages make. DVC owns it."""
        return self.root / "artifacts"

    @property
    def reports(self) -> Path:
        return self.root / "reports"

    @property
    def internal(self) -> Path:
        """Caches, checkpoints, locks and Prefect's database, but no data and no model."""
        return self.root / ".perdure"

    @property
    def cache(self) -> Path:
        return self.internal / "prepared"

    def run_lock(self, *, wait: bool = True) -> AbstractContextManager[None]:
        return locked(self.internal / "run.lock", "another run in this workspace", wait=wait)

    def is_running(self) -> bool:
        return is_locked(self.internal / "run.lock")

    def data_lock(self) -> AbstractContextManager[None]:
        """Held to change `data`, and to read it without the run lock."""
        return locked(self.internal / "data.lock", "another use of this workspace's data")

    def locate(self, source: str) -> Path:
        """A dataset that the settings name, as a local path."""
        return fetch_source(source, self.root, self.internal, self.services().s3_endpoint)

    def dataset(self, task: AnyTask, settings: Settings) -> Dataset:
        """The versioned data."""
        return open_versioned(task, self.data, mixed=settings.data.extra is not None)

    def settings(self, overrides: Sequence[str] = ()) -> tuple[AnyTask, Settings]:
        path = self.root / "params.yaml"
        task, settings = _parse(read_yaml(path), path)
        changed = override(settings, overrides)
        if changed.services != settings.services:
            raise InputError(f"Services cannot change for one run alone. Set them in {path}.")
        return task, changed

    def services(self) -> ServicesConfig:
        path = self.root / "params.yaml"
        return parse(ServicesConfig, read_yaml(path).get("services", {}), f"{path}: services")

    def storage(self) -> Store | None:
        """The shared storage, if there is one."""
        services = self.services()
        return None if services.storage is None else Store(services.storage, services.s3_endpoint)

    def resolved(self, overrides: Sequence[str] = ()) -> dict[str, Any]:
        """What the stages depend on: every setting, and a digest of each stage's code."""
        task, settings = self.settings(overrides)
        return settings.model_dump(mode="json") | {"code": task.code_digests()}

    def configure(self, overrides: Sequence[str] = ()) -> None:
        write_text(self.artifacts / "settings.yaml", to_yaml(self.resolved(overrides)))

    def configured(self) -> tuple[AnyTask, Settings]:
        """The settings of the run in progress."""
        path = self.artifacts / "settings.yaml"
        return _parse({k: v for k, v in read_yaml(path).items() if k != "code"}, path)

    def manifest(self, split: str) -> Manifest:
        """A split as the pipeline last described it."""
        return Manifest(**read_json(self.artifacts / f"{split}.json"))

    def data_hash(self) -> str:
        return str(read_yaml(self.root / "data.dvc")["outs"][0]["md5"])


def _parse(document: dict[str, Any], path: Path) -> tuple[AnyTask, Settings]:
    with blaming(path):
        if document.get("format", WORKSPACE_FORMAT) != WORKSPACE_FORMAT:
            raise InputError(f"this release reads workspace format {WORKSPACE_FORMAT}. Upgrade it.")
        task = task_named(document.get("task"))
    return task, parse(task.settings_type, document, path)
