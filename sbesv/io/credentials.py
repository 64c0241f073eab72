"""Templates and probes, the only files that reach the server. It trusts neither.

Each holds one row of packed bits and the key's fingerprint. A template also holds the bundle's thresholds,
which are the same for every user. There are no ids, paths, counts, durations or times.
"""

from pathlib import Path

import numpy as np

from sbesv.errors import UserError
from sbesv.io.archive import Archive
from sbesv.sbe.key import MAX_BITS

_MAX_FILE_BYTES = MAX_BITS // 4
_MAX_RATES = 100


def open_credential(path: Path, kind: str) -> Archive:
    if (size := path.stat().st_size) > _MAX_FILE_BYTES or not path.is_file():
        raise UserError(
            f"{path}: is not a {kind}, which is a file of at most {_MAX_FILE_BYTES:,} bytes: it has {size:,}"
        )
    return Archive(path, kind)


def _checked(archive: Archive, name: str, dtype: type, rows: range, columns: range) -> np.ndarray:
    """A matrix, read only once it is known to be small, whole and uncompressed."""
    dataset = archive.dataset(name)
    shaped = dataset.ndim == 2 and dataset.shape[0] in rows and dataset.shape[1] in columns
    if not (shaped and dataset.dtype == dtype and dataset.chunks is None and dataset.id.get_storage_size()):
        raise UserError(f"{archive.path}: '{name}' has the wrong shape, type or layout; have it made again")
    return archive.array(name)


def read_bits(archive: Archive, size: int | None = None) -> np.ndarray:
    """The packed bits, which must fill `size` bytes if it is given."""
    sizes = range(1, MAX_BITS // 8 + 1) if size is None else range(size, size + 1)
    return _checked(archive, "data", np.uint8, range(1, 2), sizes)[0]


def read_thresholds(template: Archive) -> np.ndarray:
    table = _checked(template, "thresholds", np.float64, range(1, _MAX_RATES), range(2, 3))
    if not (np.isfinite(table).all() and (np.diff(table[:, 0], prepend=0, append=1) > 0).all()):
        raise UserError(f"{template.path}: its thresholds are damaged; have it made again")
    return table
