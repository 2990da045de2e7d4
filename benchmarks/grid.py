"""A grid of eight trials against the same trials as separate `retrain` commands."""

from benchmarks.commands import command
from benchmarks.models import FOLDER, rooms

STEPS = 240


def main():
    data = rooms("train=20", "val=10").root
    for name in ("grid", "separate"):
        command("init", name, "--data", data, "--preset", "small", cwd=FOLDER)
        # Checks, preparation and the stores' set-up are paid here, on both sides.
        command("retrain", "train.steps=1", cwd=FOLDER / name)
    grid = FOLDER / "grid"
    (grid / "eight.yaml").write_text(
        "grid: {model.contrastive: [false, true]}\nseeds: [0, 1, 2, 3]"
    )
    whole, result = command("ablate", "eight.yaml", f"train.steps={STEPS}", cwd=grid)
    work = [trial["seconds"] for trial in result["trials"]]
    print(f"grid: {whole:.0f} s; trials of {min(work):.0f} to {max(work):.0f} s", flush=True)
    print(f"outside the trials: {whole - sum(work) / 2:.1f} s in all, on two workers")
    short = []
    for count in (4, 24):
        (grid / "short.yaml").write_text(f"seeds: {list(range(count))}")
        seconds, result = command("ablate", "short.yaml", f"train.steps={count}", cwd=grid)
        short.append(2 * seconds - sum(trial["seconds"] for trial in result["trials"]))
    print(f"a worker's time outside each further trial: {(short[1] - short[0]) / 20:.2f} s")
    # One seed of each cell stands for its four.
    settings = [(f"model.contrastive={on}", f"train.steps={STEPS}") for on in ("false", "true")]
    apart = 4 * sum(command("retrain", *own, cwd=FOLDER / "separate")[0] for own in settings)
    print(f"separate: {apart:.0f} s, which is {apart / whole:.2f} times the grid's")
