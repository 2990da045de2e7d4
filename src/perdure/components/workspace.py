"""A workspace: a folder with settings, versioned data, a stage graph and a model registry."""

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any, Self

from perdure.components.settings import EXTRA, WORKSPACE_FORMAT, Settings
from perdure.components.task import AnyTask, Dataset, task_named
from perdure.core.config import override, parse, read_yaml, to_yaml
from perdure.core.errors import InputError, blaming
from perdure.core.files import locked, write_text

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
        """Caches, locks and Prefect's database. Deleting it loses no data and no model."""
        return self.root / ".perdure"

    @property
    def cache(self) -> Path:
        return self.internal / "prepared"

    def run_lock(self) -> AbstractContextManager[None]:
        return locked(self.internal / "run.lock", "another run in this workspace")

    def locate(self, path: str) -> Path:
        """A path from the settings, which may be relative to the workspace."""
        return Path(os.path.normpath(self.root / Path(path).expanduser()))

    def dataset(self, task: AnyTask, settings: Settings) -> Dataset:
        """The versioned data."""
        dataset: Dataset = task.open(self.data)
        return (
            dataset
            if settings.data.extra is None
            else task.mix(dataset, task.open(self.data / EXTRA))
        )

    def settings(self, overrides: Sequence[str] = ()) -> tuple[AnyTask, Settings]:
        path = self.root / "params.yaml"
        task, settings = _parse(read_yaml(path), path)
        return task, override(settings, overrides)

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

    def data_hash(self) -> str:
        return str(read_yaml(self.root / "data.dvc")["outs"][0]["md5"])


def _parse(document: dict[str, Any], path: Path) -> tuple[AnyTask, Settings]:
    with blaming(path):
        if document.get("format", WORKSPACE_FORMAT) != WORKSPACE_FORMAT:
            raise InputError(f"this release reads workspace format {WORKSPACE_FORMAT}. Upgrade it.")
        task = task_named(document.get("task"))
    return task, parse(task.settings_type, document, path)
