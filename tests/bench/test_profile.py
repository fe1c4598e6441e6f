"""How the crops' benchmark turns Nsight Compute's list of kernels into the times of calls."""

import numpy as np

from benchmarks import crops

HEAD = ["==PROF== Connected to process 1", '"ID","Kernel Name","Metric Unit","Metric Value"']


def call(*nanoseconds):
    kernels = [f'"0","void Kernel<float, 4>(int, int)","ns","{each:,}"' for each in nanoseconds]
    return [*kernels, '"0","void DirectKernel<float, 1, 2>(Call)","ns","2,500"']


def test_a_call_is_the_sum_of_its_kernels_and_a_row_two_medians():
    first = [call(1000, 200), call(5000), call(9000), call(2000, 2000), call(1100), call(3000)]
    second = [call(7), call(1_500_000, 10)] * 3
    log = "\n".join(HEAD + [line for lines in first + second for line in lines])
    np.testing.assert_allclose(crops.read_profile(log), [[1.2e-6, 4e-6], [7e-9, 1.50001e-3]])
