import numpy as np
import pytest

from perdure.metrics.effects import Resampled


class Mean:
    """A metric that is the mean of a value for each scene."""

    def __init__(self, values):
        self.values, self.scenes = values, list(range(len(values)))

    def measure(self, weights):
        return {("mean",): self.values @ weights / weights.sum(0)}


@pytest.mark.parametrize(("of_scenes", "of_seeds"), [(1, 0), (0.05, 1), (1, 0.3)])
def test_the_interval_covers_the_true_effect_whichever_noise_is_larger(of_scenes, of_seeds):
    rng, covered, widths = np.random.default_rng(0), [], []
    for _ in range(300):
        effect = 0.5 + of_scenes * rng.normal(size=10)
        cells = [
            [
                tuple(Mean(base + on * effect + of_seeds * rng.normal()) for on in (0, 1))
                for _ in range(2)
            ]
            for base in rng.normal(size=(4, 10))
        ]
        models = [model for cell in cells for pair in cell for model in pair]
        found, absent = Resampled(models, [("mean",), ("other",)], 200).effect(cells, 0.95)
        covered.append(found.low <= 0.5 <= found.high)
        widths.append(found.high - found.low)
    assert 0.91 <= np.mean(covered) <= 0.99
    assert np.median(widths) < 6 * np.sqrt(of_scenes**2 / 10 + of_seeds**2 / 4)
    assert absent.mean is None
