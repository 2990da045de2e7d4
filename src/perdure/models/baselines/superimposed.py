"""The scans laid over each other as one cloud without time, in the manner of Mask4Former."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from perdure.core.records import Cloud, Sample
from perdure.models.rescene4d.batch import Batch, collate
from perdure.models.rescene4d.config import ReScene4DConfig
from perdure.models.rescene4d.method import Method
from perdure.models.rescene4d.views import Pass


class Superimposed(Method):
    """Scans share voxels. They keep their own superpoints, which is to this baseline's gain."""

    @staticmethod
    def batch(samples: Sequence[Sample], config: ReScene4DConfig) -> Batch:
        return collate([replace(s, clouds=[Cloud.join(s.clouds)]) for s in samples], config)

    def _pass(self, clouds: Sequence[Cloud]) -> Pass:
        return Pass(self.model, [Cloud.join(clouds)])

    def _segments(
        self, run: Pass, stage: int, columns: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        votes, parts = run.segments(0)
        present = parts[:, columns].any(1)
        return votes[present], parts[present]
