"""The decorator for compiled kernels. Importing Numba is slow, so kernels live in modules of their own."""

from collections.abc import Callable
from typing import Any

import numba

# Sums may be reordered and fused so that they vectorise; NaN and infinity keep their meaning.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}}


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first call and release the GIL. Numba caches beside the source or in the home folder."""
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # Neither is writable, as on some cluster nodes.
        return numba.njit(**_OPTIONS)(function)
