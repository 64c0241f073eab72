"""Running a trial list's tests past its adapted models, in bounded memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np

from sbesv.errors import UserError, counted
from sbesv.gmm.csw import ComponentScores, component_scores
from sbesv.gmm.model import Gmm, padded
from sbesv.gmm.shortlist import model_tables, shortlists
from sbesv.io.archive import FRONT_END, UBM, Archive, require_same
from sbesv.io.gmms import Group, pieces, read_frames, read_groups, read_ubm_for
from sbesv.io.trials import Trials
from sbesv.parallel import spans, thread_map

R = TypeVar("R")

_TABLE_BYTES = 1 << 28  # Models held at once. Each further batch reads its tests again.
_READ_MODELS = 16


@dataclass(frozen=True, eq=False)
class Scorer:
    """The inputs of a trial list, checked against each other. `rows` and `tests` map its ids to data."""

    ubm: Gmm
    models: Archive
    feats: Archive
    rows: dict[str, int]
    tests: dict[str, Group]

    @classmethod
    def open(
        cls, ubm: Path, models: Path, feats: Path, test_spk2utt: Path | None, trials: Trials, source: Path
    ) -> "Scorer":
        """`source` is the file that `trials` came from."""
        root, adapted, frames = Archive(ubm, "ubm"), Archive(models, "adapted"), Archive(feats, "features")
        require_same(root, adapted, FRONT_END, UBM)
        gmm = read_ubm_for(root, frames)
        if adapted.width != gmm.means.size:
            raise UserError(f"{models}: does not have the size of {ubm}; adapt the models again")
        rows = dict(zip(trials.models, adapted.locate(trials.models, source).tolist(), strict=True))
        if test_spk2utt is None:
            frames.locate(trials.tests, source)
        tests = {group.id: group for group in read_groups(frames, test_spk2utt)}
        if missing := [name for name in trials.tests if name not in tests]:
            raise UserError(f"{source}: {counted(missing, 'test')} not in {test_spk2utt}; add or remove them")
        return cls(gmm, adapted, frames, rows, tests)

    def map(
        self, function: Callable[[ComponentScores], R], trials: Trials, top_c: int, series: bool
    ) -> Iterator[tuple[np.ndarray, R]]:
        """Each trial once, in runs that share a test: their positions, and `function` of their scores."""
        used, slots = np.unique(trials.model, return_inverse=True)
        rows = np.array([self.rows[trials.models[model]] for model in used], np.int64)
        shape = self.ubm.size, padded(1 + self.ubm.dimension)
        step = max(1, _TABLE_BYTES // (4 * shape[0] * shape[1]))
        tables = np.empty((min(step, len(rows)), *shape), np.float32)

        def score(run: np.ndarray) -> tuple[np.ndarray, R]:
            group = self.tests[trials.tests[trials.test[run[0]]]]
            blocks = (read_frames(self.feats, piece) for piece in pieces(self.feats, group))
            test = (one for frames in blocks for one in shortlists(self.ubm, frames, top_c))
            return run, function(component_scores(test, tables, slots[run] % step, series))

        for batch in spans(len(rows), step):
            for span in spans(batch.stop - batch.start, _READ_MODELS):
                tables[span] = model_tables(self.ubm, self.models.read(rows[batch][span]))
            wanted = np.flatnonzero((slots >= batch.start) & (slots < batch.stop))
            wanted = wanted[np.argsort(trials.test[wanted], kind="stable")]
            yield from thread_map(score, np.split(wanted, np.flatnonzero(np.diff(trials.test[wanted])) + 1))
