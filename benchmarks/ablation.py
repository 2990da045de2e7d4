"""The shipped grid `small` on the demo's rooms, from a new workspace to its table."""

from benchmarks.commands import command
from benchmarks.models import FOLDER, rooms


def main():
    command("init", "ablation", "--data", rooms().root, "--preset", "small", cwd=FOLDER)
    seconds, result = command("ablate", "small", cwd=FOLDER / "ablation")
    print(f"{len(result['trials'])} trials in {seconds:.0f} s")
    print((FOLDER / "ablation/reports/ablations/small/table.md").read_text())
