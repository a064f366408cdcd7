"""Type aliases of the arrays that pass between the packages."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

ImageArray = NDArray[np.uint8]
FloatArray = NDArray[np.floating[Any]]
IndexArray = NDArray[np.integer[Any]]
BoolArray = NDArray[np.bool_]
