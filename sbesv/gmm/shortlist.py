"""Top-C scoring: an adapted model is evaluated only at the components that the UBM ranks highest."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from sbesv.gmm.kernels import fill_deviations, gathered_products, select_best
from sbesv.gmm.model import Gmm, padded
from sbesv.parallel import spans

_ENTRIES = 2560  # Frames times C in one shortlist, whose rows should stay in the processor's cache.


@dataclass(frozen=True, eq=False)
class Shortlist:
    """The UBM's best C `components` for T frames and their `logs`, (C, T) and best first.

    `rows` is (C T, 1 + D) and padding: [1, (x - mean) / deviation] for each entry.
    """

    components: np.ndarray
    logs: np.ndarray
    rows: np.ndarray

    def adapted_logs(self, tables: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        """(M, C, T) log(w_k p_k(x_t)) for the M `chosen` models among `model_tables`."""
        gains = np.empty((len(chosen), len(self.rows)), np.float32)
        gathered_products(tables, chosen, self.components.ravel(), self.rows, gains)
        gains += self.logs.ravel()
        return gains.reshape(len(chosen), *self.logs.shape)


def model_tables(ubm: Gmm, supervectors: np.ndarray) -> np.ndarray:
    """(M, K, 1 + D) and padding: [-|δ|² / 2, δ], where δ is a mean's shift in standard deviations.

    Its product with a row of a shortlist is the log density that the model gains over the UBM.
    """
    tables = np.zeros((len(supervectors), ubm.size, padded(1 + ubm.dimension)), np.float32)
    shifts = tables[:, :, 1 : 1 + ubm.dimension]
    np.divide(supervectors.reshape(shifts.shape), np.sqrt(ubm.weights, dtype=np.float32)[:, None], out=shifts)
    tables[:, :, 0] = np.einsum("mkd,mkd->mk", shifts, shifts) / -2
    return tables


def shortlists(ubm: Gmm, frames: np.ndarray, top_c: int) -> Iterator[Shortlist]:
    """The shortlists of consecutive runs of (T, D) frames."""
    top_c = min(top_c, ubm.size)
    for run in spans(len(frames), max(1, _ENTRIES // top_c)):
        part = frames[run]
        components, logs = np.empty((len(part), top_c), np.uint32), np.empty((len(part), top_c), np.float32)
        for span, _, block in ubm.blocks(part):
            select_best(block, components[span], logs[span])
        components, logs = components.T.copy(), logs.T.copy()
        rows = np.zeros((components.size, padded(1 + ubm.dimension)), np.float32)
        fill_deviations(part, components, *ubm.whitening, rows)
        yield Shortlist(components, logs, rows)
