"""The class behind each value of `model.method`."""

from perdure.models.baselines.matching import GeometricMatching, SemanticMatching
from perdure.models.baselines.propagated import Propagated
from perdure.models.baselines.superimposed import Superimposed
from perdure.models.rescene4d.method import Method

METHODS: dict[str, type[Method]] = {
    "rescene4d": Method,
    "semantic": SemanticMatching,
    "geometric": GeometricMatching,
    "superimposed": Superimposed,
    "propagated": Propagated,
}
