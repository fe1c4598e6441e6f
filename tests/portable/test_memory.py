"""Memory stays near that of the inputs and the output, however large those are."""

import json
import os

import pytest

from tests.portable.peak_memory import MODES, WORKLOADS
from tests.support import running


@pytest.mark.parametrize(
    ("workload", "mode"),
    [
        pytest.param(*pair, marks=() if pair == ("pool_test", "xla") else pytest.mark.slow)
        for pair in ((workload, mode) for workload in WORKLOADS for mode in MODES)
    ],
)
def test_peak_is_at_most_five_times_inputs_plus_output(workload, mode, device):
    environment = os.environ | ({} if "GPU" in device else {"CUDA_VISIBLE_DEVICES": "-1"})
    output = running.run_module(
        "tests.portable.peak_memory", workload, mode, "--backward", environment=environment
    )
    assert 1 <= json.loads(output)["peak_ratio"] <= 5
