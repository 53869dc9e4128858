"""The seeded data are the instances that the PINNacle benchmark uses."""

import numpy as np
import pytest

from jaxprec.problems.random_data import burgers_modes, random_field


def test_the_random_field():
    g = random_field()
    assert g.shape == (256, 256) and (g > 0).sum() == 34075
    spots = g[[0, 0, 1, 100], [0, 1, 0, 200]]
    np.testing.assert_allclose(spots, [0.9726314384, 1.0238367732, 0.9753393618, -0.9964166283], rtol=1e-9)


@pytest.mark.parametrize(
    ("x", "y", "expected"), [(0, 0, [0.60934277, 1.39445645]), (0.1, 0.3, [0.91492291, 0.39055470])]
)
def test_the_initial_velocity_of_burgers(x, y, expected):
    A, B, c, m = burgers_modes()
    i, j = np.indices((4, 4))
    phase = 2 * np.pi * (i * x + j * y)
    S = (A * np.sin(phase) + B * np.cos(phase)).sum(axis=(1, 2))
    np.testing.assert_allclose(2 * S / m + c, expected, atol=1e-8)
    np.testing.assert_allclose(c, [0.65605405, 0.48938356], atol=1e-8)
    assert m == pytest.approx(8.151189461937038, rel=1e-12)


def test_a_caller_cannot_spoil_the_cached_arrays():
    for array in (random_field(), *burgers_modes()[:3]):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 0
