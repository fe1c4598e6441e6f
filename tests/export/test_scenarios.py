"""Any op, form of boxes and sizes give the original's results in any format."""

import pytest

from tests.export import scenarios


@pytest.mark.parametrize("seed", range(len(scenarios.OPS)))
def test_a_random_export(seed, tmp_path):
    scenarios.check(scenarios.draw(seed), tmp_path)
