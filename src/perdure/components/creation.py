"""Making workspaces and generated datasets."""

import os
from collections.abc import Sequence
from pathlib import Path

from perdure.components.mirror import Mirror
from perdure.components.settings import DataConfig, ServicesConfig, Settings
from perdure.components.sources import fetch_source
from perdure.components.store import S3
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
    data: Path | str,
    preset: str | None,
    overrides: Sequence[str] = (),
    extra: Path | str | None = None,
) -> tuple[Workspace, str]:
    """A new workspace with the first version of its data, and the preset that it took."""
    root = folder.resolve()
    # The task is not known until the data is here, and S3's endpoint is needed before that.
    given = [item.removeprefix("services.") for item in overrides if item.startswith("services.")]
    endpoint = override(ServicesConfig(), given).s3_endpoint

    def opened(location: Path | str) -> tuple[AnyTask, Dataset, str]:
        """A dataset, with its task and its place as the settings give it."""
        local = fetch_source(str(location), Path.cwd(), Workspace(root).internal, endpoint)
        task, dataset = open_dataset(local)
        path = dataset.root.resolve()
        if not task.recognises(path):
            raise InputError(f"{location} has no splits to train on. Give {task.dataset_hint}.")
        place = path.relative_to(root) if path.is_relative_to(root) else path
        return task, dataset, str(location if str(location).startswith(S3) else place)

    task, dataset, place = opened(data)
    source = dataset.root.resolve()
    if root.is_relative_to(source):
        raise InputError(f"{folder} is inside the dataset {data}. Put the workspace beside it.")
    for name in _OWNED:
        if os.path.lexists(root / name) and not (name == "data" and source == root / "data"):
            raise InputError(f"{folder / name} is already there. Choose another folder.")
    preset = preset or task.default_preset(dataset)
    places = DataConfig(source=place, extra=None if extra is None else opened(extra)[2])
    settings = override(task.preset(preset).model_copy(update={"data": places}), overrides)
    return create_workspace(root, settings), preset


def create_workspace(root: Path, settings: Settings) -> Workspace:
    workspace = Workspace.create(root, settings)
    with open_pipeline(workspace) as pipeline:
        pipeline.version(Mirror(workspace, settings))
    return workspace
