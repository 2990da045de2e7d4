import pytest

from perdure.components.bundle import Bundle, Card, weights_of
from perdure.components.recipe import untrained
from perdure.components.task import open_dataset
from perdure.components.training import fit
from perdure.core.config import override


@pytest.fixture(scope="session")
def detector(clips, tmp_path_factory):
    """The folder of a model that has learned its few training rooms, but for their chairs."""
    folder, (task, dataset) = tmp_path_factory.mktemp("detector"), open_dataset(clips)
    plain = ["augment.recolor=0", "augment.flip=0", "train.unseen=[chair]", "model.width=32"]
    settings = override(
        task.preset("small"), [*plain, "train.steps=350", "train.frames=4", "train.lr=6e-3"]
    )
    training = untrained(task, dataset, settings, folder / "cache", None)
    fit(training, settings.train)
    classes, document = tuple(dataset.classes.items()), settings.model_dump(mode="json")
    card = Card(run_id="", data_hash="", code={}, classes=classes, settings=document)
    Bundle.write(folder / "model", card, weights_of(training.model), [])
    return folder / "model"
