"""On a GPU, XLA may record a run of calls in a CUDA graph, and replay it on later inputs."""

import numpy as np

from tests.ops import scenes
from tests.support import running

pytestmark = running.needs_xla


def test_a_replayed_step_reads_its_new_inputs(device):
    """Enough calls in a row for a command buffer, one of which has nothing to do."""
    family = [scenes.make(variant, channels=8) for variant in scenes.ONE_OF_EACH]
    family.append(family[0].replace(boxes=family[0].boxes[:0]))

    def step(*inputs):
        pairs = zip(family, inputs, strict=True)
        return [running.with_gradient(scene.call)(*arguments) for scene, arguments in pairs]

    compiled = running.staged(step, "xla")
    for turn in range(4):
        inputs = [
            (one.upstream, [maps + turn for maps in one.maps], np.roll(one.boxes, turn, axis=0))
            for one in family
        ]
        results = running.run(device, "eager", compiled, *inputs, launches=0 if turn else 12)
        scenes.assert_all_close(results, running.run(device, "eager", step, *inputs))
