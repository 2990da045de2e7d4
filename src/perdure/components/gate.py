"""The gate: whether a challenger has shown itself better than the champion."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from perdure.components.cost import Cost
from perdure.components.settings import GateConfig, SteadyGateConfig
from perdure.metrics.bootstrap import Difference, Key, Paired, Scores


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    reason: str


def judge(
    policy: GateConfig,
    challenger: Scores,
    champion: Scores | None,
    leaks: Mapping[str, Sequence[str]],
) -> list[Check]:
    """Every check, all of which must pass.

    `leaks` gives, for each model by name, the validation data that it was trained on.
    """
    checks = [_unseen(leaks), _floor(policy, challenger)]
    if champion is not None:
        paired = Paired(champion, challenger, policy.draws)
        differences = paired.differences(policy.confidence)
        scenes = len(challenger.scenes)
        if isinstance(policy, SteadyGateConfig) and _applies(differences.get((policy.jitter,))):
            # There are two ways to win, which share the chance of winning by luck.
            strict = policy.model_copy(update={"confidence": (1 + policy.confidence) / 2})
            checks += _better_or_steadier(strict, paired.differences(strict.confidence), scenes)
        else:
            checks.append(_better(policy, differences.get((policy.metric,)), scenes))
        checks += _regressions(policy, differences, champion.slices(), challenger.slices())
    return checks


def within_limits(policy: GateConfig, cost: Cost) -> list[Check]:
    limits = (
        ("latency", cost.seconds, policy.max_seconds, "s"),
        ("memory", cost.gigabytes, policy.max_gigabytes, "GB"),
    )
    return [
        Check(
            name,
            used <= limit,
            f"Its {name} of {used:.3g} {unit} is {'within' if used <= limit else 'over'} the "
            f"limit of {limit:g} {unit}.",
        )
        for name, used, limit, unit in limits
        if limit is not None
    ]


def _unseen(leaks: Mapping[str, Sequence[str]]) -> Check:
    faults = [
        f"{model} was trained on {len(items)} of the validation items, such as {items[0]}"
        for model, items in leaks.items()
        if items
    ]
    if faults:
        return Check(
            "unseen", False, f"{'; '.join(faults)}. Take them out of the validation split."
        )
    return Check("unseen", True, "No validation data was trained on.")


def _floor(policy: GateConfig, scores: Scores) -> Check:
    values = scores.measure(np.ones((len(scores.scenes), 1)))
    for name in (policy.floor_metric, policy.metric):
        if (name,) not in values or not np.isfinite(values[name,][0]):
            return Check("floor", False, f"The challenger's {name} is missing or not a number.")
    value = float(values[policy.floor_metric,][0])
    passed = value >= policy.floor
    relation = "reaches" if passed else "is below"
    return Check(
        "floor",
        passed,
        f"{policy.floor_metric} {value:.3f} {relation} the floor of {policy.floor:g}.",
    )


def _better(policy: GateConfig, difference: Difference | None, scenes: int) -> Check:
    if difference is None or not math.isfinite(difference.gain):
        return Check("better", False, f"A model's {policy.metric} is missing or not a number.")
    change = f"{policy.metric} went from {difference.champion:.3f} to {difference.challenger:.3f}"
    if math.isinf(difference.low):
        return Check("better", False, f"{change}, but one scene proves nothing. Add more to val.")
    passed = difference.low > 0
    return Check(
        "better",
        passed,
        f"{change}; over {scenes} scenes the gain's {100 * policy.confidence:g}% lower bound is "
        f"{difference.low:+.3f}, which is {'above' if passed else 'not above'} zero.",
    )


def _applies(difference: Difference | None) -> bool:
    """Single frames have no jitter."""
    return difference is None or math.isfinite(difference.champion)


def _better_or_steadier(
    policy: SteadyGateConfig, differences: Mapping[Key, Difference], scenes: int
) -> list[Check]:
    better = _better(policy, differences.get((policy.metric,)), scenes)
    for name in (policy.jitter, *policy.held):
        if (name,) not in differences or not math.isfinite(differences[name,].gain):
            return [better, Check("steady", False, f"A model's {name} is missing or not a number.")]
    jitter = differences[policy.jitter,]
    change = f"{policy.jitter} went from {jitter.champion:.3f} to {jitter.challenger:.3f}"
    if better.passed or jitter.high >= 0:
        by_chance = -math.inf < jitter.low <= 0
        passed = by_chance or jitter.gain <= policy.jitter_tolerance * jitter.champion
        relation = "not shown to be" if passed else "found to be"
        reason = f"{change}, which is {relation} more than {policy.jitter_tolerance:.0%} worse."
        return [better, Check("steady", passed, reason)]
    checks = [Check("steady", True, f"{change}, which is lower beyond chance.")]
    for name in policy.held:
        held = differences[name,]
        passed = held.gain >= 0 and held.low > -policy.tolerance
        outcome = "so it held" if passed else "and a steadier model may not lose any"
        reason = (
            f"{name} went from {held.champion:.3f} to {held.challenger:.3f}, with a lower bound "
            f"of {held.low:+.3f} on the gain, {outcome}."
        )
        checks.append(Check("held", passed, reason))
    return checks


def _regressions(
    policy: GateConfig,
    differences: Mapping[Key, Difference],
    before: Mapping[Key, int],
    after: Mapping[Key, int],
) -> list[Check]:
    """A slice fails if it lost more than the tolerance plus one object, beyond chance.

    Of a slice in one scene the chance is unknown, and the loss alone decides.
    """
    failed, compared = [], 0
    for key, objects in before.items():
        # Rethreading twins can leave a change type without objects for one of the models.
        if not objects or after.get(key) == 0:
            continue
        compared += 1
        name, difference = " ".join(key).removeprefix("by_"), differences.get(key)
        if difference is None or not math.isfinite(difference.gain):
            failed.append(f"{name} is missing or not a number.")
        elif -difference.gain > policy.tolerance + 1 / objects:
            if math.isinf(difference.high):
                evidence = (
                    "all in one scene, so add scenes with more to tell whether that is chance"
                )
            elif difference.high < -policy.tolerance:
                evidence = f"and by at least {-difference.high:.3f} allowing for chance"
            else:
                continue
            failed.append(
                f"{name} fell from {difference.champion:.3f} to {difference.challenger:.3f} on "
                f"{objects} objects, {evidence}; the tolerance is {policy.tolerance:g}."
            )
    passed = Check("no_regression", True, f"None of {compared} classes and change types regressed.")
    return [Check("no_regression", False, reason) for reason in failed] or [passed]
