"""A model as one folder: weights, settings, classes, and what it was trained on."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from pydantic import Field

from perdure.components.settings import Settings
from perdure.components.task import AnyTask, task_named
from perdure.core.config import Config, parse
from perdure.core.errors import InputError
from perdure.core.files import file_digest, read_json, write_json

if TYPE_CHECKING:
    import torch

BUNDLE_FORMAT = 1
_CARD, _WEIGHTS, _TRAINED_ON = "bundle.json", "model.safetensors", "trained_on.json"


class Card(Config):
    """The content of `bundle.json`."""

    format: int = BUNDLE_FORMAT
    run_id: str
    """The MLflow run that trained the model, which also identifies the model."""
    ancestors: tuple[str, ...] = ()
    """The runs of the models that it was warm-started from, nearest first."""
    data_hash: str
    mixed: bool = False
    """Whether that data holds a second dataset."""
    code: dict[str, str]
    classes: tuple[tuple[int, str], ...]
    """Key and name, in the order of the model's outputs."""
    settings: dict[str, Any]
    digests: dict[str, str] = Field(default_factory=dict)


@dataclass(frozen=True)
class Bundle:
    folder: Path
    card: Card
    task: AnyTask
    settings: Settings

    @classmethod
    def open(cls, folder: Path) -> Self:
        if not (folder / _CARD).is_file():
            raise InputError(f"{folder} has no {_CARD}. Give a folder from `perdure export`.")
        document = read_json(folder / _CARD)
        if not isinstance(document, dict) or document.get("format") != BUNDLE_FORMAT:
            raise InputError(
                f"{folder / _CARD} is not in bundle format {BUNDLE_FORMAT}. Upgrade Perdure."
            )
        card = parse(Card, document, folder / _CARD)
        task = task_named(card.settings.get("task"))
        return cls(folder, card, task, parse(task.settings_type, card.settings, folder / _CARD))

    @staticmethod
    def write(folder: Path, card: Card, weights: bytes, trained_on: list[Any]) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / _WEIGHTS).write_bytes(weights)
        write_json(folder / _TRAINED_ON, trained_on, indent=None)
        digests = {name: file_digest(folder / name) for name in (_WEIGHTS, _TRAINED_ON)}
        write_json(folder / _CARD, card.model_dump(mode="json") | {"digests": digests})

    def files(self) -> list[Path]:
        """The card comes last, so that a copy that has it is complete."""
        return [self.folder / name for name in (_WEIGHTS, _TRAINED_ON, _CARD)]

    def verified(self) -> Self:
        for name in (_WEIGHTS, _TRAINED_ON):
            self._verified(name)
        return self

    def _verified(self, name: str) -> Path:
        path = self.folder / name
        if not path.is_file() or file_digest(path) != self.card.digests.get(name):
            raise InputError(f"{path} is missing or damaged. Export or copy the model again.")
        return path

    def weights(self) -> dict[str, torch.Tensor]:
        from safetensors.torch import load_file

        return load_file(self._verified(_WEIGHTS))

    def trained_on(self) -> list[Any]:
        """Fingerprints of the training data of this model and of all its ancestors."""
        return list(read_json(self._verified(_TRAINED_ON)))


def weights_of(model: torch.nn.Module) -> bytes:
    """A model's weights as a bundle stores them."""
    from safetensors.torch import save

    return save(model.state_dict())
