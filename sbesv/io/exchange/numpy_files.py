"""NumPy files, never with pickle: an .npy matrix with a list of ids, or an .npz with one array an id."""

import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from sbesv.errors import UserError
from sbesv.io.atomic import replacing
from sbesv.io.exchange import Item
from sbesv.io.tables import read_list


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(
            f"{path}: is truncated, is not a NumPy {path.suffix} file, or holds pickled objects, which are "
            "never loaded; save plain arrays of numbers"
        ) from error


def _rows(path: Path, names: list[str], matrix: np.ndarray) -> Iterator[Item]:
    if matrix.ndim < 2 or len(matrix) != len(names):
        raise UserError(
            f"{path}: has shape {matrix.shape}, and there are {len(names)} ids; give one row an id"
        )
    return zip(names, matrix, strict=True)


def read_npy(path: Path, ids: Path) -> Iterator[Item]:
    with _reading(path):
        return _rows(path, read_list(ids), np.asarray(npy.open_memmap(path, "r")))


def read_npz(path: Path) -> Iterator[Item]:
    """One array an id, or else two arrays: the ids as text, and a matrix with a row for each."""
    with _reading(path), zipfile.ZipFile(path) as members:
        items = (
            (name.removesuffix(".npy"), npy.read_array(members.open(name))) for name in members.namelist()
        )
        if len(members.namelist()) != 2:
            yield from items
            return
        pair = list(items)
        names, matrix = sorted((array for _, array in pair), key=lambda array: array.dtype.kind not in "US")
        is_table = names.dtype.kind in "US" and names.ndim == 1
        yield from _rows(path, names.astype(str).tolist(), matrix) if is_table else pair


def write_npy(path: Path, shape: tuple[int, int], items: Iterable[Item]) -> None:
    with replacing(path) as temporary, temporary.open("wb") as file:
        npy.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})
        file.writelines(row.astype("<f4").tobytes() for _, row in items)


def write_npz(path: Path, items: Iterable[Item]) -> None:
    with replacing(path) as temporary, zipfile.ZipFile(temporary, "w") as members:
        for name, values in items:
            with members.open(f"{name}.npy", "w", force_zip64=True) as member:
                npy.write_array(member, values, allow_pickle=False)
