"""Hashing against the dense product, and Hamming distances against FAISS. The peers are libraries."""

from collections.abc import Iterator
from pathlib import Path

import faiss
import numpy as np

from benchmarks.harness import Row, call, compare
from sbesv.parallel import spans, thread_each, thread_map
from sbesv.sbe.hamming import hamming_distances
from sbesv.sbe.hashing import Hasher, dense_matrix
from sbesv.sbe.key import Key
from sbesv.svm.kernels import Kernel

WIDTH, BITS, VECTORS = 1248, 19968, 18768
CACHED_ROWS = 256  # In such blocks FAISS is three times as quick as on the whole set.


def _hash_row(vectors: np.ndarray) -> Row:
    """Ours expands its key and packs the bits. The peer is handed its matrix, and stops at the product."""
    key, dense = (Key(WIDTH, BITS, 100.0, projection) for projection in ("structured", "gaussian"))
    matrix, product = dense_matrix(dense), np.empty((4096, BITS), np.float32)

    def multiply() -> None:
        for rows in spans(len(vectors), len(product)):
            np.matmul(vectors[rows], matrix.T, out=product[: rows.stop - rows.start])

    def check() -> str:
        hashes = [Hasher(one)(vectors[:200]) for one in (key, dense)]
        gap = np.abs(np.subtract(*(hamming_distances(one, one, BITS) for one in hashes))).mean()
        assert gap < 0.005
        return f"Hamming distances within {gap:.4f} on average"

    ours, peers = lambda: call(lambda: Hasher(key)(vectors)), {"BLAS": lambda: call(multiply)}
    return compare(f"hash, {len(vectors):,} vectors, 1,248 to 19,968 bits", 8, ours, peers, check)


def _hamming_rows(hashes: np.ndarray) -> Iterator[Row]:
    """Two jobs: the nearest distance to each row, which is FAISS's quickest routine, and the whole matrix."""
    first, second = np.split(hashes, [len(hashes) * 3 // 10])
    kernel, size = Kernel(bits=BITS), f"{len(first):,} x {len(second):,}, 19,968 bits"
    blocks = [second[rows] for rows in spans(len(second), CACHED_ROWS)]

    def our_nearest() -> np.ndarray:
        parts = thread_map(lambda block: hamming_distances(block, first, BITS).min(axis=0), blocks)
        return np.rint(np.min(list(parts), axis=0) * BITS)

    def their_nearest() -> np.ndarray:
        return np.min([faiss.knn_hamming(first, block, 1)[0][:, 0] for block in blocks], axis=0)

    def our_matrix() -> np.ndarray:
        return kernel.matrix(first, second)

    def their_matrix() -> np.ndarray:
        counts = np.empty((len(second), len(first)), np.int32)

        def fill(rows: slice) -> None:
            block, others, out = map(faiss.swig_ptr, (second[rows], first, counts[rows]))
            faiss.hammings(block, others, len(counts[rows]), len(first), BITS // 8, out)

        thread_each(fill, spans(len(second), CACHED_ROWS))
        return counts.T

    def equal(ours: np.ndarray, theirs: np.ndarray) -> str:
        assert np.array_equal(ours, theirs)
        return "equal"

    yield compare(
        f"Hamming distances, the nearest of {size}",
        2,
        lambda: call(our_nearest),
        {"FAISS knn_hamming": lambda: call(their_nearest)},
        lambda: equal(our_nearest(), their_nearest()),
    )
    yield compare(
        f"Hamming distances, all of {size}",
        2,
        lambda: call(our_matrix),
        {"FAISS hammings": lambda: call(their_matrix)},
        lambda: equal(np.rint((1 - our_matrix()) / 2 * BITS), their_matrix()),
    )


def rows(work: Path, scale: float) -> Iterator[Row]:
    vectors = np.random.default_rng(0).standard_normal((round(VECTORS * scale), WIDTH), np.float32)
    yield _hash_row(vectors)
    yield from _hamming_rows(Hasher(Key(WIDTH, BITS, 100.0))(vectors))
