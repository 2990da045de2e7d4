"""The command line. This imports nothing heavy, so that help is instant."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from perdure import __version__
from perdure.core.errors import InputError

_MODEL = "an alias such as champion, a version number, or an exported folder"
_EPILOG = (
    "Exit status: 0 done, 1 the run failed, 2 bad usage or data, 3 the gate refused the model."
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


def parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(
        prog="perdure",
        description="Retrain, evaluate and promote 4D perception models.",
        epilog=_EPILOG,
    )
    parser.add_argument("--version", action="version", version=f"perdure {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        added.add_argument("--json", action="store_true", help="print one JSON document")
        return added

    def overrides(added: argparse.ArgumentParser, meaning: str) -> None:
        added.add_argument("overrides", nargs="*", default=[], metavar="key=value", help=meaning)

    def waive(added: argparse.ArgumentParser) -> None:
        rules = "let the findings of a heuristic rule through, such as units or projection"
        added.add_argument("--waive", action="append", default=[], metavar="RULE", help=rules)

    demo = command("demo", "Make a workspace with generated rooms, and retrain in it")
    demo.add_argument("folder", nargs="?", metavar="DIR", help="default: perdure-demo")
    overrides(demo, "settings of the new workspace")

    generate = command("generate", "Write a generated dataset")
    generate.add_argument("folder", type=Path, metavar="DIR")
    overrides(generate, "for example: train=40 val=10 scans=3 seed=1")
    for added in (demo, generate):
        added.add_argument(
            "--task", default="segmentation", help="segmentation (the default) or detection"
        )

    clips = command("clips", "Record a dataset of clips from meshes, objects or RGB-D recordings")
    clips.add_argument(
        "source",
        type=Path,
        metavar="SOURCE",
        help="labelled scans, 3RScan, ScanNet, ARKitScenes, or a folder of objects",
    )
    clips.add_argument("folder", type=Path, metavar="DIR")
    overrides(clips, "for example: width=448 height=448 length=10 stride=5")

    init = command("init", "Make a workspace")
    init.add_argument("folder", type=Path, metavar="DIR")
    init.add_argument(
        "--data", required=True, metavar="DATASET", help="a path, or s3://bucket/prefix"
    )
    init.add_argument("--extra", metavar="DATASET", help="mixed into training")
    init.add_argument("--preset", metavar="NAME", help="default: a CPU preset that fits the data")
    overrides(init, "settings to write into params.yaml")

    check = command("check", "Validate a dataset")
    check.add_argument(
        "dataset", type=Path, nargs="?", metavar="DATASET", help="default: this workspace's source"
    )
    check.add_argument("--report", type=Path, metavar="DIR", help="default: a temporary folder")
    waive(check)

    retrain = command("retrain", "Version, validate, prepare, train, evaluate, gate and promote")
    retrain.add_argument("--dry-run", action="store_true", help="say what would run, and why")
    overrides(retrain, "settings of params.yaml to override for this run")

    evaluate = command("evaluate", "Score a model, or predictions")
    evaluate.add_argument("dataset", type=Path, metavar="DATASET")
    scored = evaluate.add_mutually_exclusive_group(required=True)
    scored.add_argument(
        "--predictions",
        type=Path,
        metavar="PATH",
        help="a folder with a <scene>.npz a scene, or Omni3D's JSON",
    )
    scored.add_argument("--model", help=_MODEL)
    evaluate.add_argument("--split", default="val", help="default: val")
    evaluate.add_argument(
        "--stages", type=int, choices=range(1, 25), metavar="N", help="scans in a sequence"
    )
    evaluate.add_argument(
        "--prompts",
        choices=["box", "first", "none"],
        help="for a detector: true rectangles in every frame (the default), once, or never",
    )
    evaluate.add_argument(
        "--hide", action="append", choices=["poses", "intrinsics"], help="from a detector"
    )

    predict = command("predict", "Segment scans, keeping each object's identity through them")
    predict.add_argument(
        "inputs",
        type=Path,
        nargs="+",
        metavar="SCAN",
        help="PLY, OBJ, GLB, PCD, LAS or LAZ in time order, or a dataset",
    )
    predict.add_argument("--model", required=True, help=_MODEL)
    predict.add_argument("--out", type=Path, required=True, metavar="DIR")
    predict.add_argument("--units", choices=["m", "cm", "mm"], type=str.lower, help="default: m")
    predict.add_argument("--up", choices=["x", "y", "z"], type=str.lower, help="default: z")
    predict.add_argument("--align", action="store_true", help="register the scans to the first")
    predict.add_argument("--append", action="store_true", help="add the scans to the result in DIR")
    predict.add_argument("--format", choices=["npz", "scannet"], help="for a dataset; default: npz")
    waive(predict)

    detect = command("detect", "Stream 3D boxes with lasting ids from a video")
    detect.add_argument("inputs", type=Path, nargs=1, metavar="VIDEO", help="or a folder of frames")
    detect.add_argument("--model", required=True, help=_MODEL)
    detect.add_argument("--out", type=Path, required=True, metavar="DIR")
    detect.add_argument("--intrinsics", metavar="FX,FY,CX,CY", help="or a file; default: estimated")
    detect.add_argument(
        "--poses", type=Path, metavar="PATH", help="camera to world; default: estimated"
    )
    detect.add_argument("--box", action="append", metavar="X1,Y1,X2,Y2", help="in the first frame")
    detect.add_argument("--point", action="append", metavar="X,Y", help="in the first frame")
    detect.add_argument("--prompts", type=Path, metavar="FILE", help="JSON, for any frame")
    detect.add_argument("--text", action="append", metavar="WORDS", help="find only such objects")
    detect.add_argument("--detector", metavar="NAME", help="for --text; default: text.detector")
    detect.add_argument("--only-prompted", action="store_true", help="pick up no other objects")
    detect.add_argument("--fps", type=float, help="of a folder's overlay; default: 10")
    for added in (predict, detect):
        added.add_argument("--rerun", action="store_true", help="also write a Rerun recording")

    ablate = command("ablate", "Train a grid of settings, and tabulate what each switch does")
    ablate.add_argument("grid", metavar="GRID", help="a YAML file, or a shipped grid such as paper")
    ablate.add_argument("--promote", action="store_true", help="put the winner to the gate")
    overrides(ablate, "settings to override in every trial")

    schedule = command("schedule", "Retrain on a schedule; list, pause, resume or remove schedules")
    schedule.add_argument(
        "overrides",
        nargs="*",
        default=[],
        metavar="ACTION",
        help="list, serve, pause NAME, resume NAME or remove NAME; with --cron, key=value settings",
    )
    schedule.add_argument("--cron", help="add a schedule, such as '0 3 * * *', and serve it")
    schedule.add_argument("--name", help="of the schedule; default: retrain")
    schedule.add_argument("--timezone", default="UTC", help="default: UTC")
    schedule.add_argument("--webhook", metavar="URL", help="default: $PERDURE_WEBHOOK_URL")
    schedule.add_argument("--port", type=int, default=0, help="of Prefect; default: any free one")

    command("models", "List the registered versions")
    command("history", "List who promoted what, and why")

    promote = command("promote", "Put a version to the gate")
    promote.add_argument("version", metavar="VERSION")
    promote.add_argument("--force", action="store_true", help="skip the gate; needs --reason")
    rollback = command("rollback", "Make the previous champion the champion again")
    for added in (promote, rollback):
        added.add_argument("--reason", help="recorded in the history")

    runs = command("runs", "List runs, or show what differs between some")
    runs.add_argument("runs", nargs="*", metavar="RUN", help="a run's id, a version or an alias")
    runs.add_argument("--limit", type=int, default=100, metavar="N", help="default: the newest 100")

    reproduce = command("reproduce", "Retrain a version from its own data and settings")
    reproduce.add_argument("version", metavar="VERSION")
    reproduce.add_argument("folder", type=Path, metavar="DIR")

    ui = command("ui", "Serve the comparison UI")
    ui.add_argument("--port", type=int, default=8470, help="default: 8470; 0 is any free one")
    ui.add_argument("--host", default="127.0.0.1", help="any other needs $PERDURE_UI_TOKEN")

    report = command("report", "Save a comparison, a grid or a prediction as one HTML file")
    report.add_argument(
        "subjects", nargs="+", metavar="RUN", help="runs or versions, or the folder from predict"
    )
    report.add_argument("--out", type=Path, required=True, metavar="FILE")
    report.add_argument("--no-scene", action="store_true", help="leave all scans and frames out")

    command("doctor", "Check the device, the engine, disk space and each service")

    export = command("export", "Copy a model into a folder that works without a workspace")
    export.add_argument("model", metavar="MODEL", help=_MODEL)
    export.add_argument("folder", type=Path, metavar="DIR")

    stage = command("stage", "Run one stage of dvc.yaml; DVC calls this")
    stage.add_argument("name", choices=["configure", "validate", "prepare", "train", "evaluate"])

    # argparse ends a list of positionals at the first option, so later overrides are left over.
    arguments, rest = parser.parse_known_args(argv or ["--help"])
    if rest and (not hasattr(arguments, "overrides") or any(a.startswith("-") for a in rest)):
        commands.choices[arguments.command].error(f"unrecognized arguments: {' '.join(rest)}")
    if rest:
        arguments.overrides = [*arguments.overrides, *rest]
    return arguments
