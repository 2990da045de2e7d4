"""`perdure predict` as a whole process, on small and large pairs of scans."""

import os
import subprocess
import sys
import time

from benchmarks.commands import demo_model
from benchmarks.models import FOLDER
from perdure.components.scans.formats import read_scan

PAIRS = {
    "a room": ["spacing=0.023"],
    "a room, densely": ["spacing=0.0038"],
    "a hall of 100 objects": ["spacing=0.009", "objects=100"],
}


def main():
    model = demo_model().folder
    for name, overrides in PAIRS.items():
        # Generating takes more memory than predicting, and a child starts with its parent's peak.
        folder = FOLDER / "-".join(["pair", *overrides])
        perdure = [sys.executable, "-m", "perdure"]
        if not folder.exists():
            generate = [*perdure, "generate", folder, "train=0", "val=1", *overrides]
            subprocess.run(generate, check=True, stdout=subprocess.DEVNULL)
        scans = sorted(folder.glob("*/*.ply"))
        command = [*perdure, "predict", *scans, "--model", model, "--out", FOLDER / "large"]
        start, process = time.perf_counter(), subprocess.Popen(command, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        assert status == 0
        points = " and ".join(f"{len(read_scan(scan).points):,}" for scan in scans)
        print(
            f"| {name} | {points} | {seconds:.1f} s | {usage.ru_maxrss / 2**20:.1f} GB |",
            flush=True,
        )
