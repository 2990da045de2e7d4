"""DetAny4D against its baselines, on generated rooms that no training or tuning saw."""

import time
from dataclasses import replace

from benchmarks.models import FOLDER, train_into
from perdure.components.bundle import Bundle
from perdure.components.task import task_named
from perdure.core.config import override
from perdure.metrics import summarize

TASK = task_named("detection")
METRICS = ("ap3d", "f1_25", "f1_50", "var_v_constant", "var_c_constant", "var_v", "id_switches")


def clips(*overrides):
    folder = FOLDER / "-".join(["clips", *overrides])
    if not (folder / "val.json").exists():
        TASK.generate(folder, overrides)
    return TASK.open(folder)


def trained(*overrides):
    folder = FOLDER / "-".join(["detector", *overrides])
    if not folder.exists():
        start = time.perf_counter()
        train_into(folder, clips(), override(TASK.preset("small"), overrides))
        print(f"{folder.name} took {time.perf_counter() - start:.0f} s to train", flush=True)
    return Bundle.open(folder)


def row(name, bundle, *overrides, **options):
    bundle = replace(bundle, settings=override(bundle.settings, overrides))
    unseen = clips("seed=11", "train=0", "val=40")
    report = summarize(TASK.score_model(bundle, unseen, "val", FOLDER / "cache", options))
    cells = [f"{report[metric]:.3f}" for metric in METRICS]
    cells[0] += " ({:.2f} to {:.2f})".format(*report["intervals"]["ap3d"])
    print("|", " | ".join([name, *cells]), "|", flush=True)
    return report


def main():
    model, single = trained(), trained("model.method=frames")
    print("| method |", " | ".join(METRICS), "|")
    report = row("DetAny4D", model)
    row("frame by frame", single)
    for noise in (0, 0.02, 0.05, 0.1):
        row(f"Kalman, {noise} m", single, "model.method=kalman", f"model.kalman_noise={noise}")
    row("lifted masks", single, "model.method=lifted")
    row("DetAny4D without poses", model, hide=["poses"])
    row("nor intrinsics", model, hide=["poses", "intrinsics"])
    row("DetAny4D, prompted once", model, prompts="first")
    row("DetAny4D, never prompted", model, prompts="none")
    print("The true boxes: Var_v {true_var_v:.3f}, Var_c {true_var_c:.3f}".format(**report))
