"""How near a result must be to the oracle's."""

import numpy as np

_EPSILON = {"float16": 2**-10, "bfloat16": 2**-7, "float32": 2**-23, "float64": 2**-52}


def assert_close(actual, expected, dtype=None):
    """Allows one rounding to the dtype, and what sums in float32 or float64 lose."""
    actual, expected = np.asarray(actual), np.asarray(expected).astype(np.float64)
    assert actual.shape == expected.shape
    epsilon = _EPSILON[dtype or actual.dtype.name]
    largest = np.abs(expected).max(initial=1, where=np.isfinite(expected))
    atol = 64 * min(epsilon, _EPSILON["float32"]) * largest
    np.testing.assert_allclose(actual.astype(np.float64), expected, rtol=epsilon, atol=atol)
