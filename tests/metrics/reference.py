"""t-mAP straight from its rules, mask by mask, sharing no code with `perdure.metrics`."""

from dataclasses import replace

import numpy as np

THRESHOLDS = [0.5, 0.55, 0.6, 0.65, 0.7, 0.75, 0.8, 0.85, 0.9]


def iou(a, b):
    union = np.count_nonzero(a | b)
    return np.count_nonzero(a & b) / union if union else None


def rethread(members, candidates, stages):
    """Algorithm 1, on the members' masks and a list of (score, mask)."""
    weight = {
        (p, k, t): (iou(mask[stage], member[stage]) or 0) * score
        for p, (score, mask) in enumerate(candidates)
        for k, member in enumerate(members)
        for t, stage in enumerate(stages)
    }
    ks, ts, ps = range(len(members)), range(len(stages)), range(len(candidates))
    chosen = {}
    for thread in ks if candidates else ():
        leader = max(ps, key=lambda p: sum(max(weight[p, k, t] for k in ks) for t in ts))
        for t in ts:
            member = max(ks, key=lambda k, p=leader, t=t: weight[p, k, t])
            if weight[leader, member, t] > 0:
                chosen[thread, t] = member
                weight |= {(p, member, t): 0 for p in ps} | {(leader, k, t): 0 for k in ks}
    for t in ts:
        left = [k for k in ks if k not in [chosen.get((thread, t)) for thread in ks]]
        for thread in ks:
            if (thread, t) not in chosen:
                chosen[thread, t] = left.pop(0)
    return [np.concatenate([members[chosen[k, t]][stages[t]] for t in ts]) for k in ks]


def match_sequence(prediction, truth, classes):
    """For each class and threshold: the (score, hit) of counted masks, and the objects required."""
    ends = np.cumsum(truth.stage_sizes)
    stages = [slice(end - size, end) for end, size in zip(ends, truth.stage_sizes, strict=True)]
    void = (truth.instances == 0) | ~np.isin(truth.labels, list(classes))
    result = {}
    for label in classes:
        candidates = [
            (score, mask)
            for mask, score, own in zip(
                prediction.masks, prediction.scores, prediction.labels, strict=True
            )
            if own == label and np.count_nonzero(mask) >= 100
        ]
        ids = [i for i in np.unique(truth.instances[truth.labels == label]) if i]
        objects = {i: truth.instances == i for i in ids}
        for group in truth.ambiguous:
            members = sorted(i for i in group if i in objects)
            threads = rethread([objects[i] for i in members], candidates, stages) if members else []
            objects |= zip(members, threads, strict=True)
        ignored, required = void.copy(), []
        for mask in objects.values():
            if np.count_nonzero(mask) >= 100:
                required.append(mask)
            else:
                ignored |= mask
        measured = [
            (
                score,
                [
                    min(v for v in (iou(mask[s], other[s]) for s in stages) if v is not None)
                    for other in required
                ],
                np.count_nonzero(mask & ignored) / np.count_nonzero(mask),
            )
            for score, mask in sorted(candidates, key=lambda pair: -pair[0])
        ]
        for threshold in [*THRESHOLDS, 0.25]:
            taken, counted = set(), []
            for score, t_ious, ignored_share in measured:
                above = [index for index, value in enumerate(t_ious) if value > threshold]
                if free := [index for index in above if index not in taken]:
                    taken.add(max(free, key=t_ious.__getitem__))
                    counted.append((score, True))
                elif above or ignored_share <= threshold:
                    counted.append((score, False))
            result[label, threshold] = counted, len(required)
    return result


def average_precision(counted, required):
    area, recall, precision = 0.0, 0.0, 1.0
    for level in sorted({score for score, _ in counted}, reverse=True):
        hits = [hit for score, hit in counted if score >= level]
        area += (sum(hits) / required - recall) * (sum(hits) / len(hits) + precision) / 2
        recall, precision = sum(hits) / required, sum(hits) / len(hits)
    return area


def pooled(prediction, truth):
    return prediction, replace(truth, stage_sizes=[len(truth.instances)])


def one_stage(prediction, truth, stage):
    end = sum(truth.stage_sizes[: stage + 1])
    part = slice(end - truth.stage_sizes[stage], end)
    alone = type(truth)(truth.instances[part], truth.labels[part], [truth.stage_sizes[stage]])
    return replace(prediction, masks=prediction.masks[:, part]), alone


def reference_t_map(predictions, truths, classes):
    matched = [match_sequence(p, t, classes) for p, t in zip(predictions, truths, strict=True)]

    def mean_ap(threshold):
        values = []
        for label in classes:
            counted = [item for m in matched for item in m[label, threshold][0]]
            if required := sum(m[label, threshold][1] for m in matched):
                values.append(average_precision(counted, required))
        return np.mean(values)

    means = [mean_ap(threshold) for threshold in THRESHOLDS]
    return {"t_map": np.mean(means), "t_map50": means[0], "t_map25": mean_ap(0.25)}
