"""t-sim: how alike an object's features are from one stage to another."""

import numpy as np
from jaxtyping import Float, Int


def temporal_similarity(
    features: Float[np.ndarray, "s d"],
    instances: Int[np.ndarray, " s"],
    stages: Int[np.ndarray, " s"],
) -> Float[np.ndarray, " m"]:
    """For each object seen twice or more, the mean cosine over pairs of its stages.

    Rows are superpoints, and instance 0 is no object. t-sim is the mean of these terms.
    """
    features, instances, stages = np.asarray(features), np.asarray(instances), np.asarray(stages)
    terms = []
    for instance in np.unique(instances[instances != 0]):
        rows = np.flatnonzero(instances == instance)
        seen = np.unique(stages[rows])
        if len(seen) > 1:
            means = np.array([features[rows[stages[rows] == stage]].mean(0) for stage in seen])
            means = means / np.maximum(np.linalg.norm(means, axis=1, keepdims=True), 1e-12)
            terms.append((means @ means.T)[np.triu_indices(len(seen), 1)].mean())
    return np.array(terms, np.float64)
