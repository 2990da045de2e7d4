"""What each departure from the paper adds, at equal training time."""

from benchmarks.models import datasets, row, score, trained

UNLINKED = ["model.linked=false"]
UNANCHORED = [*UNLINKED, "model.anchored=false", "train.lr=0.001"]
VARIANTS = {
    "The preset": [],
    "without linked": UNLINKED,
    "nor anchored": UNANCHORED,
    "nor geometry": [*UNANCHORED, "model.geometry=false"],
}


def main():
    for preset, training, scoring in datasets():
        print(f"{preset}: variant, steps, t-mAP, t-mAP50, t-mREC, mAP of the first scan")
        for name, overrides in VARIANTS.items():
            if (preset, name) == ("tabletop", "nor anchored"):
                continue
            model = trained(preset, training, *overrides)
            row(name, model, score(model, scoring))
        if preset == "small":
            name, model = "small-ptv3", trained("small-ptv3", training, like="small")
        else:
            name, model = (
                "without synthesis",
                trained(preset, training, "augment.synthesis.probability=0"),
            )
        row(name, model, score(model, scoring))
