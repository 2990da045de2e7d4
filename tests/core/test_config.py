import pytest

from perdure.components.segmentation.settings import SegmentationSettings
from perdure.components.task import task_named
from perdure.core.config import override, parse, read_yaml, to_yaml
from perdure.core.errors import InputError


def test_overrides_are_typed():
    settings = override(
        SegmentationSettings(), ["train.lr=1e-3", "model.st_masking=True", "train.stages=[1, 3]"]
    )
    assert (settings.train.lr, settings.model.st_masking, settings.train.stages) == (
        1e-3,
        True,
        (1, 3),
    )


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("steps=3", "Did you mean train.steps"),
        ("train.stpes=3", "Did you mean train.steps"),
        ("train.steps", "key=value"),
        ("train.steps=0", "train.steps: Input should be greater than 0"),
        ("gate.floor=.nan", "finite"),
        ("gate.metric=tmap", "gate.metric: Input should be 't_map'"),
        ("gate.floor=[", "not valid YAML"),
        ("model.st_serialization=true", "needs a ptv3"),
        ("model.backbone={name: ptv3, frozen: true}", "would stay random"),
        ("model={method: semantic, st_masking: true}", "no stages to share"),
        ("model.anchored=true", "anchored needs geometry"),
        ("model.decoder.levels=[9,3,2,1]", "decoder.levels must be below"),
    ],
)
def test_bad_overrides_name_the_key(assignment, message):
    with pytest.raises(InputError, match=message):
        override(SegmentationSettings(), [assignment])


@pytest.mark.parametrize(
    "preset", ["paper", "sonata", "concerto", "small", "small-ptv3", "tabletop"]
)
def test_presets_survive_params_yaml(preset, tmp_path):
    settings = task_named("segmentation").preset(preset)
    path = tmp_path / "params.yaml"
    path.write_text(to_yaml(settings.model_dump(mode="json")))
    assert parse(SegmentationSettings, read_yaml(path), path) == settings


@pytest.mark.parametrize("preset", ["paper", "sonata", "concerto"])
def test_the_papers_presets_have_no_departures(preset):
    settings = task_named("segmentation").preset(preset)
    model, augment = settings.model, settings.augment
    assert not any([model.geometry, model.anchored, model.linked])
    assert not any([augment.relight, augment.recolor, augment.drop_color, augment.drop_background])
    assert not augment.synthesis.probability
    assert (model.voxel_size, model.decoder.queries, settings.train.lr) == (0.02, 100, 5e-4)
    assert settings.train.batch_size * settings.train.accumulate == 32


@pytest.mark.parametrize("assignment", ["gate.metric=var_v", "gate.jitter=ap3d"])
def test_a_gate_cannot_be_turned_upside_down(assignment):
    with pytest.raises(InputError, match="Input should be"):
        override(task_named("detection").preset("small"), [assignment])
