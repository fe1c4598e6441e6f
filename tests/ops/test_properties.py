"""Properties that hold for any op, shape and box. The examples are the same in every run."""

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st

from tests.ops import scenes
from tests.support import running


def examples(count):
    return hypothesis.settings(
        max_examples=count,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )


# Quarters land on cell centres, cell edges and the ends of the map, where the rules change.
MODEST = st.one_of(
    st.integers(-24, 100).map(lambda quarters: quarters / 4),
    st.floats(-30, 60, width=32, allow_subnormal=False),
)
ANY_FLOAT = st.one_of(MODEST, MODEST, st.floats(width=32))


@st.composite
def any_scene(draw, variants=tuple(scenes.VARIANTS), coordinates=MODEST, dtypes=scenes.DTYPES):
    variant, batch = draw(st.sampled_from(variants)), draw(st.integers(1, 3))
    scene = scenes.make(
        variant,
        draw(st.sampled_from(dtypes)),
        batch=batch,
        size=draw(st.tuples(st.integers(1, 12), st.integers(1, 12))),
        depth=draw(st.integers(1, 6)),
        channels=draw(st.sampled_from([1, 2, 3, 4, 8, 17, 40])),
        output_size=draw(st.tuples(st.integers(1, 4), st.integers(1, 4))),
    )
    row = st.tuples(st.integers(-1, batch - 1), *[coordinates] * (scene.boxes.shape[1] - 1))
    kwargs = dict(scene.kwargs)
    if "pooling" not in scene.op:
        kwargs["sampling_ratio"] = draw(st.integers(0, 3))
    if scene.op.startswith(("roi_align", "multilevel_roi_align")):
        kwargs["aligned"] = draw(st.booleans())
    if "spatial_scale" in kwargs:
        kwargs["spatial_scale"] = draw(st.sampled_from([1, 0.5, 0.3]))
    boxes = np.float32(draw(st.lists(row, min_size=1, max_size=5)))
    hypothesis.note(f"{scene.op} {kwargs} {scene.maps[0].shape} {scene.output_size}\n{boxes!r}")
    return scene.replace(kwargs=kwargs, boxes=boxes)


def run_without_the_oracle(scene, device, upstream):
    both = running.with_gradient(scene.call)
    return running.run(device, "eager", both, upstream, scene.maps, scene.boxes, launches=2)


@examples(300)
@hypothesis.given(any_scene())
def test_every_path_equals_the_oracle(device, scene):
    for path in running.cpu_paths(device):
        with running.cpu_path(path):
            scene.check(*scene.run(device))


@pytest.mark.parametrize("variant", scenes.VARIANTS)
@examples(6)
@hypothesis.given(data=st.data())
def test_native_equals_portable_equals_the_oracle(variant, data):
    scene = data.draw(any_scene([variant], dtypes=["float32"]))
    native = scene.run("/CPU:0", implementation="native")
    portable = scene.run("/CPU:0", implementation="portable")
    scene.check(*portable)
    scenes.assert_all_close(native, portable)


@examples(200)
@hypothesis.given(any_scene(coordinates=ANY_FLOAT, dtypes=["float64"]))
def test_adjoint_identity(device, scene):
    """<op(x), g> = <x, gradient(g)>, which holds for a maximum too, as it scales with x."""
    upstream = scene.random_output()
    output, grads = run_without_the_oracle(scene, device, upstream)
    is_bad = (scene.boxes[:, 0] >= 0) & ~np.isfinite(scene.boxes).all(axis=1)
    assert np.isnan(output[is_bad]).all()
    assert np.isfinite(output[~is_bad]).all()
    backward = sum(map(np.vdot, scene.maps, grads))
    np.testing.assert_allclose(np.vdot(output[~is_bad], upstream[~is_bad]), backward, atol=1e-9)


@examples(100)
@hypothesis.given(any_scene(coordinates=ANY_FLOAT), st.randoms())
def test_the_order_of_boxes_does_not_matter(device, scene, random):
    order = random.sample(range(len(scene.boxes)), len(scene.boxes))
    upstream = scene.random_output()
    output, grads = run_without_the_oracle(scene, device, upstream)
    shuffled = scene.replace(boxes=scene.boxes[order])
    shuffled_output, shuffled_grads = run_without_the_oracle(shuffled, device, upstream[order])
    scenes.assert_same_bits(shuffled_output, output[order])
    scenes.assert_all_close(shuffled_grads, grads)


@examples(150)
@hypothesis.given(any_scene(coordinates=ANY_FLOAT))
def test_every_path_agrees_on_any_coordinates(device, scene):
    upstream = scene.random_output()
    if scene.kwargs.get("mode") == "max":
        upstream[:] = 0  # Where samples nearly tie, rounding picks the winner.
    with running.cpu_path("baseline"):
        baseline = run_without_the_oracle(scene, "/CPU:0", upstream)
    for path in running.cpu_paths(device):
        with running.cpu_path(path):
            scenes.assert_all_close(run_without_the_oracle(scene, device, upstream), baseline)
