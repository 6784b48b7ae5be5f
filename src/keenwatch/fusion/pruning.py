"""Pruning of pool members that fusion no longer selects."""

import numpy as np
from numpy.typing import NDArray


def update_idle_counts(
    idle_counts: NDArray[np.integer], selected: NDArray[np.bool_], lifetime: float
) -> tuple[NDArray[np.integer], NDArray[np.bool_]]:
    """Advance by one block. Return the consecutive unselected blocks, and which members to keep.

    A member is pruned when its count reaches `lifetime`, which may be infinite.
    """
    idle_counts = np.where(selected, 0, idle_counts + 1)
    return idle_counts, idle_counts < lifetime
