"""Making workspaces and generated datasets."""

import json
import os
from collections.abc import Sequence
from pathlib import Path

from perdure.components.settings import DataConfig
from perdure.components.task import AnyTask, Dataset, open_dataset
from perdure.components.versioning import open_pipeline
from perdure.components.workspace import Workspace
from perdure.core.config import override
from perdure.core.errors import InputError
from perdure.core.files import require_empty

# Everything that a workspace writes to, apart from the ignore files, to which it only adds.
_OWNED = (
    *("params.yaml", "dvc.yaml", "dvc.lock", "data.dvc", ".dvc", "data"),
    *("artifacts", "reports", "storage", "mlflow.db", "mlartifacts"),
)


def generate(task: AnyTask, folder: Path, overrides: Sequence[str]) -> None:
    require_empty(folder)
    task.generate(folder, overrides)


def init_workspace(
    folder: Path,
    data: Path,
    preset: str | None,
    overrides: Sequence[str] = (),
    extra: Path | None = None,
) -> tuple[Workspace, str]:
    """A new workspace with the first version of its data, and the preset that it took."""
    task, dataset = open_dataset(data.absolute())
    root, source = folder.resolve(), dataset.root.resolve()
    if root.is_relative_to(source):
        raise InputError(f"{folder} is inside the dataset {data}. Put the workspace beside it.")
    for name in _OWNED:
        if os.path.lexists(root / name) and not (name == "data" and source == root / "data"):
            raise InputError(f"{folder / name} is already there. Choose another folder.")

    def located(opened: Dataset) -> str:
        path = opened.root.resolve()
        return str(path.relative_to(root) if path.is_relative_to(root) else path)

    preset = preset or task.default_preset(dataset)
    settings = task.preset(preset).model_copy(update={"data": DataConfig(source=located(dataset))})
    if extra is not None:
        overrides = [f"data.extra={json.dumps(located(open_dataset(extra)[1]))}", *overrides]
    settings = override(settings, overrides)
    workspace = Workspace.create(root, settings)
    with open_pipeline(workspace) as pipeline:
        pipeline.version(settings)
    return workspace, preset
