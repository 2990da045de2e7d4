import csv
import io

import pytest

from perdure.components.task import task_named
from perdure.components.tuning.grid import read_grid
from perdure.components.tuning.tables import table_files
from perdure.core.errors import InputError

TASK = task_named("segmentation")


@pytest.fixture
def design(tmp_path):
    def read(text, *overrides):
        (tmp_path / "grid.yaml").write_text(text)
        return read_grid(str(tmp_path / "grid.yaml"), TASK, TASK.preset("small"), list(overrides))

    return read


def test_the_papers_grid_has_its_twenty_cells():
    paper = read_grid("paper", TASK, TASK.preset("small"), [])
    backbones = [trial.cell["backbone"] for trial in paper.trials]
    assert [backbones.count(name) for name in ("concerto", "sonata", "minkowski")] == [8, 8, 4]
    assert len({trial.settings for trial in paper.trials}) == 20
    assert {trial.settings.model.voxel_size for trial in paper.trials} == {0.02}
    assert paper.trials[-1].settings == TASK.preset("paper")
    assert len(paper.left_out) == 4


@pytest.mark.parametrize("preset", ["small", "tabletop"])
def test_the_small_grid_fits_the_small_presets(preset):
    assert len(read_grid("small", TASK, TASK.preset(preset), []).trials) == 24


def test_nested_and_dotted_keys_are_the_same(design):
    nested = design("set: {train: {steps: 3}}\ngrid: {model: {decoder: {rounds: [1, 2]}}}")
    dotted = design("set: {train.steps: 3}\ngrid: {model.decoder.rounds: [1, 2, 2]}")
    assert nested.trials == dotted.trials
    assert nested.trials[0].settings.train.lr == TASK.preset("small").train.lr


def test_the_command_line_beats_set_and_keys_of_a_new_backbone_are_known(design):
    text = (
        "set: {train.steps: 3, model.backbone: {name: ptv3}}\ngrid: {model.backbone.mlp_ratio: [2]}"
    )
    [trial] = design(text, "train.steps=5").trials
    assert (trial.settings.train.steps, trial.settings.model.backbone.mlp_ratio) == (5, 2)


def test_more_samples_keep_the_earlier_ones(design):
    text = "search: {train.lr: {loguniform: [1e-4, 1e-2]}, train.batch_size: {randint: [1, 2]}}\n"
    few, many = (design(f"{text}samples: {count}").trials for count in (4, 200))
    assert many[:4] == few
    rates = [trial.settings.train.lr for trial in many]
    assert 1e-4 <= min(rates) <= max(rates) <= 1e-2
    assert 80 < sum(rate < 1e-3 for rate in rates) < 120
    assert {trial.settings.train.batch_size for trial in many} == {1, 2}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("grid: {model.contrastiv: [true]}", "Did you mean model.contrastive"),
        ("grid: {train.steps: [5, -1]}", "greater than 0"),
        ("grid: {train.steps: 5}", "needs a list"),
        ("grid: {model.st_serialization: [true]}", "no cell is possible"),
        ("grid: {data.source: [a, b]}", "all trials share"),
        ("grid: {train.seed: [1]}\nseeds: [2]", "both"),
        ("search: {train.lr: {loguniform: [0, 1]}}", "above zero"),
        ("grids: {}", "unknown key"),
        (
            f"grid: {{train.steps: {list(range(1, 99))}}}\nseeds: {list(range(99))}",
            "over the limit",
        ),
    ],
)
def test_mistakes_are_named(text, message, design):
    with pytest.raises(InputError, match=message):
        design(text)


def test_users_names_stay_text_in_every_table():
    name = "=1|<b>_&\\input"
    values = {"t-mAP": {"mean": 0.25, "sd": 0.125}}
    cell = {"cell": {"size": name}, "seeds": 2, "unfinished": [], "values": values}
    files = table_files({"cells": [cell], "columns": ["t-mAP"], "effects": []})
    assert list(csv.reader(io.StringIO(files["table.csv"])))[1] == [
        f"'{name}",
        "2",
        "0.25",
        "0.125",
    ]
    assert r"| =1\|\<b\>\_\&\\input | 2 | 0.250 ± 0.125 |" in files["table.md"]
    assert r"\_\&\textbackslash{}input & 2 & 0.250 $\pm$ 0.125 \\" in files["table.tex"]
