"""Each command as a whole process, on the demos' workspaces."""

import json
import shutil
import subprocess
import sys

from benchmarks.models import FOLDER, rooms
from benchmarks.timing import timed
from perdure.components.bundle import Bundle
from perdure.components.scans.formats import read_scan


def command(*arguments, cwd):
    """Its seconds and its JSON."""
    line = [sys.executable, "-m", "perdure", *map(str, arguments), "--json"]
    seconds, done = timed(lambda: subprocess.run(line, cwd=cwd, capture_output=True, text=True))
    assert done.returncode in (0, 3), done.stderr
    return seconds, json.loads(done.stdout)


def demo(task):
    """The workspace of a task's demo, which is run unless it is there."""
    if not (FOLDER / task / "artifacts" / "model").exists():
        seconds, result = command("demo", task, "--task", task, cwd=FOLDER)
        scores = {name: value for name, value in result["metrics"].items() if type(value) is float}
        print(f"demo --task {task}: {seconds:.0f} s, {scores}", flush=True)
    return FOLDER / task


def demo_model():
    return Bundle.open(demo("segmentation") / "artifacts" / "model")


def main():
    out, model = FOLDER / "out", FOLDER / "exported"
    scans, large = (
        sorted(rooms("seed=4", "train=0", "val=1", f"spacing={s}").root.glob("val000/*.ply"))
        for s in (0.0245, 0.0077)
    )
    long = FOLDER / "long"
    if not long.exists():
        command(
            "generate",
            long,
            "--task",
            "detection",
            "train=0",
            "val=1",
            "frames=300",
            "width=640",
            "height=480",
            "objects=16",
            "seed=3",
            cwd=FOLDER,
        )
    uses = {"segmentation": ("predict", *scans), "detection": ("detect", long / "val0000")}
    for task, use in uses.items():
        workspace = demo(task)
        shutil.rmtree(model, ignore_errors=True)
        for arguments in (
            ("export", "champion", model),
            ("models",),
            ("runs",),
            ("history",),
            ("doctor",),
            ("retrain",),
            ("check", "data"),
            ("evaluate", "data", "--model", model),
            ("report", "champion", "--out", FOLDER / "report.html"),
            (*use, "--model", model, "--out", out),
        ):
            shutil.rmtree(out, ignore_errors=True)
            seconds, result = command(*arguments, cwd=workspace)
            print(f"{task}, {arguments[0]}: {seconds:.1f} s", flush=True)
        for files in (scans, large) if task == "segmentation" else ():
            shutil.rmtree(out)
            seconds = command("predict", *files, "--model", model, "--out", out, cwd=FOLDER)[0]
            sizes = [len(read_scan(file).points) for file in files]
            print(f"predict on scans of {sizes} points: {seconds:.1f} s", flush=True)
    boxes = sum(track["frames"] for track in result["tracks"]) / result["frames"]
    print(
        f"detect at 640 by 480, {boxes:.1f} objects a frame: {result['frames_a_second']:.1f} "
        "frames a second"
    )
