import pytest

from perdure.components.datasets.base import Changes
from perdure.components.datasets.layouts import open_scans
from perdure.core.errors import InputError

CLEAN = """\
classes: {1: box, 2: round}
scenes:
  007:
    split: val
    scans: [a/0.ply, a/1.ply]
    ambiguous: [[14, 15]]
    moved: [[]]
"""


def opened(folder, text, encoding="utf-8"):
    (folder / "dataset.yaml").write_bytes(text.encode(encoding))
    return open_scans(folder)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN.replace("\n", "\r\n"), "utf-8-sig"),
        (CLEAN, "utf-16"),
        (CLEAN.replace("split: val", "Split: Validation").replace("scenes", "SCENES"), "utf-8"),
        (CLEAN.replace("a/", "a\\"), "utf-8"),
        (CLEAN.replace("{1:", "{'1':") + "    deformed:\n", "utf-8"),
    ],
)
def test_an_index_as_people_type_it(text, encoding, tmp_path):
    clean = opened(tmp_path, CLEAN)
    assert list(clean.scenes) == ["007"]
    assert clean.changes(*clean.episodes("val")) == Changes(((14, 15),), [], [])
    assert opened(tmp_path, text, encoding) == clean


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "  007:\n    split: train\n    scans: [b.ply]\n", "duplicate key"),
        (CLEAN.replace("val", "dev"), "scenes.007.split"),
        (CLEAN.replace("ambiguous", "ambigous"), "ambigous: unknown key"),
        (CLEAN.replace("[[]]", "[[1], [2]]"), "one for each scan after the first"),
        (CLEAN.replace("007", "../up"), "without slashes"),
        (CLEAN.replace("round", "Box"), "one name"),
        (CLEAN.replace("    split", "\tsplit"), "not valid YAML"),
        ("format: 2\n" + CLEAN, "format"),
        ("", "empty"),
    ],
)
def test_faults_name_the_file_and_the_key(text, message, tmp_path):
    with pytest.raises(InputError, match=rf"dataset\.yaml.*{message}"):
        opened(tmp_path, text)
