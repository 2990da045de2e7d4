"""The UI in Chromium, with 2,000 runs and a scene of 500,000 points."""

import sqlite3
import uuid

from benchmarks.commands import command
from benchmarks.models import FOLDER, rooms
from benchmarks.timing import median_seconds, timed
from tests.flows.browser import browsing, serving

RUNS = 2000


def multiply_runs(database):
    """Copies of the one real run, with all its settings, tags and metrics."""
    with sqlite3.connect(database) as store:
        [(original,)] = store.execute("SELECT run_uuid FROM runs")
        for _ in range(RUNS - 1):
            copy = uuid.uuid4().hex
            for table in ("runs", "params", "tags", "metrics", "latest_metrics"):
                names = [row[1] for row in store.execute(f"PRAGMA table_info({table})")]
                values = ", ".join("?" if name == "run_uuid" else f'"{name}"' for name in names)
                store.execute(
                    f"INSERT INTO {table} SELECT {values} FROM {table} WHERE run_uuid = ?",
                    (copy, original),
                )


def main():
    root = FOLDER / "pages"
    if not root.exists():
        command(
            "init",
            root,
            "--data",
            rooms("train=2", "val=2", "spacing=0.019").root,
            "train.steps=20",
            "gate.floor=0",
            cwd=FOLDER,
        )
        command("retrain", cwd=root)
        multiply_runs(root / "mlflow.db")
    for view in root.glob(".perdure/views/*"):
        view.unlink()
    with serving(root) as url, browsing() as page:
        for path in (
            "/runs",
            "/runs?sort=t_map&q=a",
            "/",
            "/registry",
            "/compare?run=1",
            "/scenes",
        ):
            first = timed(lambda path=path: page.goto(url + path))[0]
            later = median_seconds(lambda path=path: page.goto(url + path), 3)
            print(f"{path}: {first:.2f} s, then {later:.2f} s")
        for scene in ("val000", "val001", "val001"):
            page.goto("about:blank")
            opened = timed(lambda scene=scene: page.goto(f"{url}/scenes/show?run=1&item={scene}"))[
                0
            ]
            truth = opened + timed(lambda: page.wait_for_selector("canvas[data-drawn]"))[0]
            model = (
                truth
                + timed(lambda: page.wait_for_selector("figure + figure canvas[data-drawn]"))[0]
            )
            points = page.evaluate(
                "loadView(figures[0].dataset.url).then((v) => v.arrays.owners.length)"
            )
            print(
                f"{scene}, {points:,} points: drawn in {truth:.2f} s, and the model in "
                f"{model:.2f} s"
            )
