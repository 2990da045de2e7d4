"""How steady the boxes of each object are through a clip, and whether its identity holds."""

from collections import Counter, defaultdict

import numpy as np
from jaxtyping import Float

from perdure.core.boxes import moved, relabelled
from perdure.metrics.detections import Boxes, Frames, Matches

COLUMNS = ("frame", "var_v", "var_c", "true_var_v", "true_var_c", "constant", "switches")
_STILL = 1e-3


def chamfer(a: Float[np.ndarray, "... 8 3"], b: Float[np.ndarray, "... 8 3"]) -> np.ndarray:
    """The mean distance from a corner to the other box's nearest, in both directions, summed."""
    distances = np.linalg.norm(a[..., :, None, :] - b[..., None, :, :], axis=-1)
    return np.asarray(distances.min(-1).mean(-1) + distances.min(-2).mean(-1))


def variation(corners: Float[np.ndarray, "t 8 3"]) -> tuple[float, float]:
    """Var_v and Var_c of one object's boxes in the world."""
    average = relabelled(corners, corners[:1]).mean(0)
    offsets = np.linalg.norm(corners.mean(1) - average.mean(0), axis=1)
    return float(chamfer(corners, average).mean()), float(offsets.mean())


def follow_objects(frames: Frames, truth: Boxes, found: Boxes, matches: Matches) -> np.ndarray:
    """A row of `COLUMNS` for each object that was detected in two frames of a clip or more.

    A detection belongs to the box that it matched. One that missed belongs to the object that its
    track mostly matched, so that a wild box counts against steadiness rather than dropping out.
    """
    rows = np.flatnonzero(matches.required[0] & (truth.ids >= 0))
    clips, true_ids, true_frames = frames.clips.tolist(), truth.ids.tolist(), truth.frames.tolist()
    box_at = {(true_frames[row], true_ids[row]): row for row in rows.tolist()}
    if not box_at:
        return np.zeros((0, len(COLUMNS)))
    ids, seen_in = found.ids.tolist(), found.frames.tolist()
    pairs = list(zip(matches.kept.tolist(), matches.partners.tolist(), strict=True))
    detection_of = {box: detection for detection, box in pairs if box >= 0}
    matched, votes = set(detection_of), defaultdict[tuple[int, int], Counter[int]](Counter)
    for box, detection in detection_of.items():
        if ids[detection] >= 0:
            votes[clips[seen_in[detection]], ids[detection]][true_ids[box]] += 1
    for detection in (detection for detection, box in pairs if box < 0):
        for instance, _ in votes[clips[seen_in[detection]], ids[detection]].most_common(1):
            detection_of.setdefault(box_at.get((seen_in[detection], instance), -1), detection)
    tracks = defaultdict(list)
    for (frame, instance), box in sorted(box_at.items()):
        if box in detection_of:
            tracks[clips[frame], instance].append(box)
    table = []
    for boxes in (boxes for boxes in tracks.values() if len(boxes) > 1):
        poses = frames.world_from_camera[truth.frames[boxes]]
        own = variation(moved(poses, found.corners[[detection_of[box] for box in boxes]]))
        true = variation(moved(poses, truth.corners[boxes]))
        names = [ids[detection_of[box]] for box in boxes if box in matched]
        switches = np.nan if -1 in names else np.count_nonzero(np.diff(names))
        table.append((true_frames[boxes[0]], *own, *true, true[0] < _STILL, switches))
    return np.array(table).reshape(-1, len(COLUMNS))
