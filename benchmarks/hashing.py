"""Hashing against the dense product, and Hamming distances against FAISS. The peers are libraries."""

from collections.abc import Iterator
from pathlib import Path

import faiss
import numpy as np

from benchmarks.harness import Row, call, compare
from sbesv.parallel import spans
from sbesv.sbe.hamming import hamming_distances
from sbesv.sbe.hashing import Hasher, dense_matrix
from sbesv.sbe.key import Key
from sbesv.svm.kernels import Kernel

WIDTH, BITS, VECTORS = 1248, 19968, 18768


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


def _hamming_row(hashes: np.ndarray) -> Row:
    """Ours gives every distance. Two of FAISS's routines need only find the nearest."""
    first, second = hashes[: len(hashes) * 3 // 10], hashes[len(hashes) * 3 // 10 :]
    kernel, index = Kernel(bits=BITS), faiss.IndexBinaryFlat(BITS)
    index.add(second)
    peers = {
        "FAISS index": lambda: call(lambda: index.search(first, 1)),
        "FAISS knn_hamming": lambda: call(lambda: faiss.knn_hamming(first, second, 1)),
    }

    def check() -> str:
        nearest = np.rint((1 - kernel.matrix(first, second).max(axis=1)) / 2 * BITS)
        assert np.array_equal(nearest, index.search(first, 1)[0][:, 0])
        return "nearest distances equal"

    stage = f"Hamming distances, {len(first):,} x {len(second):,}, 19,968 bits"
    return compare(stage, 2, lambda: call(lambda: kernel.matrix(first, second)), peers, check)


def rows(work: Path, scale: float) -> Iterator[Row]:
    vectors = np.random.default_rng(0).standard_normal((round(VECTORS * scale), WIDTH), np.float32)
    yield _hash_row(vectors)
    yield _hamming_row(Hasher(Key(WIDTH, BITS, 100.0))(vectors))
