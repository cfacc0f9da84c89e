"""Type aliases that several layers share."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Arrays = dict[str, NDArray[Any]]
type Indices = NDArray[np.int64]
# Maps observations [batch, ...] to Q-values [batch, action_count].
type QFunction = Callable[[NDArray[Any]], NDArray[np.float32]]
# Returns a new Gymnasium environment on each call.
type EnvFactory = Callable[[], Any]
