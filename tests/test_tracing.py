"""Questions that tracing answers."""

import jax
import numpy as np

from jaxprec.tracing import by_shapes


def test_a_question_is_asked_again_only_for_another_structure_shape_or_type():
    asked = []
    count = by_shapes(lambda tree: asked.append(tree) or len(asked))
    key = jax.random.key(0)
    assert count([np.zeros(2), key]) == count([np.ones(2), key]) == 1
    others = [np.zeros(3), key], [np.zeros(2, int), key], (np.zeros(2), key)
    assert list(map(count, others)) == [2, 3, 4]
