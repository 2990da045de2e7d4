"""ReScene4D against the four baselines, at equal training time."""

from benchmarks.models import datasets, row, score, trained, unseen_rooms

THRESHOLDS = (0.5, 0.7, 0.8, 0.9, 0.95)


def compare(preset, training, scoring):
    """Each baseline has the preset's departures too. Semantic matching gets its best threshold."""
    model = trained(preset, training)
    row("ReScene4D", model, score(model, scoring))
    single = trained(preset, training, "model.method=semantic")
    reports = {t: score(single, scoring, f"model.match_threshold={t}") for t in THRESHOLDS}
    best = max(reports, key=lambda threshold: reports[threshold]["t_map"])
    row(f"semantic, at {best}", single, reports[best])
    row("geometric", single, score(single, scoring, "model.method=geometric"))
    for method in ("superimposed", "propagated"):
        model = trained(preset, training, f"model.method={method}")
        row(method, model, score(model, scoring))


def main():
    for preset, training, scoring in datasets():
        print(f"{preset}: method, steps, t-mAP, t-mAP50, t-mREC, mAP of the first scan")
        compare(preset, training, scoring)
        if preset == "small":
            print("The same models on five scans of each room")
            compare(preset, training, unseen_rooms(5))
