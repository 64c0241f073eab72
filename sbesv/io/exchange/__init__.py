"""Import and export of features and vectors in other toolkits' formats."""

import numpy as np

Item = tuple[str, np.ndarray]  # An id, with a matrix of frames or a vector.
