"""What `perdure predict` wrote, as a Rerun recording with the scans on a timeline."""

from pathlib import Path

import numpy as np

from perdure.components.rerun_files import rerun_file
from perdure.components.segmentation.views import show_result
from perdure.core.files import replacing


def record_result(folder: Path) -> Path:
    view, path, start = show_result(folder), folder / "recording.rrd", 0
    with replacing(path) as scratch, rerun_file(scratch) as (rr, stream):
        stream.log("/", rr.ViewCoordinates.RIGHT_HAND_Z_UP, static=True)
        for number, stage in enumerate(view.document["stages"]):
            own = {
                name: array[start : start + stage["count"]] for name, array in view.arrays.items()
            }
            start += stage["count"]
            stream.set_time("scan", sequence=number)
            rows = own["owners"] == 0
            stream.log("background", rr.Points3D(own["points"][rows], colors=own["colors"][rows]))
            for owner, entry in enumerate(view.document["objects"], 1):
                points = rr.Points3D(
                    own["points"][own["owners"] == owner], colors=np.array([entry["color"]], "u1")
                )
                stream.log(["objects", f"{entry['id']} {entry['class']}"], points)
    return path
