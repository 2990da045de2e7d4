import re
from pathlib import Path

from perdure.components.detection.settings import DetectionSettings
from perdure.components.segmentation.settings import SegmentationSettings
from perdure.core.config import flatten
from perdure.models.backbones.config import PTv3Config

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]


def test_the_python_examples_run():
    examples = [e for p in PAGES for e in re.findall(r"```python\n(.*?)```", p.read_text(), re.S)]
    assert examples
    for example in examples:
        exec(example, {})


def test_links_lead_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            text = (page.parent / target if target else page).read_text(errors="replace")
            titles = [t.lower().replace(" ", "-") for t in re.findall(r"^#+ (.*)", text, re.M)]
            assert not anchor or anchor in titles, f"{page.name}: {target}#{anchor}"


def test_every_setting_is_documented():
    words = set(re.findall(r"\w+", (ROOT / "docs" / "settings.md").read_text()))
    keys = flatten(SegmentationSettings().model_dump(exclude={"format", "task"}))
    keys |= PTv3Config().model_dump()
    assert [key for key in keys if key.split(".")[-1] not in words] == []
    words |= set(re.findall(r"\w+", (ROOT / "docs" / "detany4d.md").read_text()))
    keys = flatten(DetectionSettings().model_dump(exclude={"format", "task"}))
    assert [key for key in keys if key.split(".")[-1] not in words] == []
