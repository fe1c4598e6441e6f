"""The kernels' header and the ctypes mirror follow from the one description."""

import numpy as np

from benchmarks import core
from tools import description


def test_the_header_is_current():
    assert description.HEADER.read_text() == description.render(), "run `make generate`"


def test_the_mirror_reaches_the_first_and_the_last_option():
    volume = np.arange(8, dtype=np.float32).reshape(1, 8, 1, 1, 1)
    box, output = np.float32([0, 0, 0, 4, 1, 1, 12]), np.zeros(2, np.float32)
    options = core.Options.of("roi_align_3d", (2, 1, 1), spatial_scale_z=0.5)
    core.load().run(
        core.Problem.of(options, "float32", [volume.shape], num_boxes=1),
        core.Boxes(box.ctypes.data),
        core.Device(),
        maps=(volume.ctypes.data,),
        output=output.ctypes.data,
    )
    assert output.tolist() == [2.5, 4.5]
