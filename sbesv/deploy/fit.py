"""Whether a user's speech is of the kind that the bundle was made from.

Recordings that are all unlike the background are all like each other, so impostors would pass far more often
than the thresholds say. That includes noise, and real voices under a bundle of synthetic ones.
"""

from collections.abc import Sequence

import numpy as np

from sbesv.gmm.model import Gmm


def misfit(ubms: Sequence[Gmm], counts: Sequence[np.ndarray]) -> float:
    """The mean over the parts of KL(the frames' shares of the components ‖ the UBM's weights), in nats."""
    shares = (np.maximum(part / part.sum(), 1e-12) for part in counts)
    return float(
        np.mean([share @ np.log(share / ubm.weights) for ubm, share in zip(ubms, shares, strict=True)])
    )


def misfit_limit(misfits: Sequence[float]) -> float:
    """From those of the background speakers' shortest enrolments: twice what 19 in 20 stay below."""
    return 2 * float(np.percentile(misfits, 95))
