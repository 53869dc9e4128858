"""Level scheduling: the rows of a triangle that do not depend on one another form a level."""

import numpy as np
import scipy.sparse as sp

from jaxprec.linalg.factors import Compressed

NARROW = 8  # lines in a level, below which a Python loop beats NumPy's fixed costs. Most levels are narrow


def levels(T: Compressed) -> np.ndarray:
    """The level of each line of T, which is a row or a column, as T is stored.

    A line leads to the lines that its indices name. Its level is the length of the longest chain to it.
    """
    start = T.indptr
    lengths = np.diff(start)
    successors = T.indices.astype(np.intp)
    awaited = np.bincount(successors) - 1  # a line's own diagonal takes this on to -1
    level = np.empty(len(awaited), np.int32)
    ready = np.flatnonzero(awaited == 0)
    depth = 0
    while len(ready):
        level[ready] = depth
        depth += 1
        if len(ready) < NARROW:
            freed = []
            for line in ready.tolist():
                reached = successors[start[line] : start[line + 1]]
                remaining = awaited[reached] - 1
                awaited[reached] = remaining
                freed.append(reached[remaining == 0])
            ready = np.concatenate(freed)
        else:
            reached = successors[ranges(start[ready], lengths[ready])]
            np.subtract.at(awaited, reached, 1)
            reached = reached[awaited[reached] == 0]
            # Drop repeats without sorting: of a line's positions, only the one written last stays.
            positions = np.arange(len(reached))
            level[reached] = positions
            ready = reached[level[reached] == positions]
    return level


def spread_levels(L: sp.csr_array) -> np.ndarray:
    """Levels that stretch every chain to the length of the longest, so that less of it falls in one stage."""
    before = levels(L.tocsc()).astype(int)
    after = levels(L)
    return before.max() * before // np.maximum(before + after, 1)


def ranges(first: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The ranges from first[i] of lengths[i], end to end."""
    result = (first - np.cumsum(lengths) + lengths).repeat(lengths)
    result += np.arange(len(result))
    return result
