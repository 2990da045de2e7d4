"""Training on a frozen encoder with fresh augmentation, against cached views."""

from safetensors.torch import save_file

from benchmarks.models import FOLDER, TASK, rooms, row, score, train_into, unseen_rooms
from benchmarks.timing import timed
from perdure.components.bundle import Bundle
from perdure.core.config import override
from perdure.models.backbones.factory import build_backbone

STEPS = 500


def trained(name, data, *overrides):
    settings = override(
        TASK.preset("small-ptv3"), [f"train.steps={STEPS}", "augment.keep_background=0", *overrides]
    )
    seconds = timed(lambda: train_into(FOLDER / name, data, settings))[0]
    return Bundle.open(FOLDER / name), seconds


def main():
    """The encoder is a small one, trained on other rooms."""
    path = FOLDER / "encoder.safetensors"

    def save_encoder(weights):
        save_file({n: v for n, v in weights.items() if not n.startswith("dec.")}, path)

    # A pretrained encoder takes Sonata's nine inputs, so its own training must start from a file.
    save_encoder(build_backbone(TASK.preset("small-ptv3").model.backbone, 9).state_dict())
    weights = trained("pretrained", rooms("seed=5", "val=0"), f"model.backbone.pretrained={path}")[
        0
    ].weights()
    save_encoder(
        {n.removeprefix("backbone."): v for n, v in weights.items() if n.startswith("backbone.")}
    )
    frozen = f"model.backbone.pretrained={path}", "model.backbone.frozen=true"
    for name, *overrides in (
        ("fresh", "train.views=null"),
        ("160 views, filling the cache", "train.views=160"),
        ("160 views, another seed", "train.views=160", "train.seed=1"),
    ):
        bundle, seconds = trained(name, rooms(), *frozen, *overrides)
        row(f"{name} | {seconds:.0f} s", bundle, score(bundle, unseen_rooms()))
