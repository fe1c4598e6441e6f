"""The recipes of docs/migration.md, against results recorded from the libraries they replace."""

import numpy as np
import pytest

from tests.support import conformance

TORCHVISION = {
    "roi_pooling": "roi_pool",
    "roi_align": "roi_align",
    "ps_roi_pooling": "ps_roi_pool",
    "ps_roi_align": "ps_roi_align",
    "multilevel_roi_align": "multi_scale_roi_align",
}


def load(is_wanted):
    cases = [case for case in map(conformance.load, conformance.names()) if is_wanted(case)]
    assert cases
    return cases


def is_from_torchvision(case):
    """Its cases are numbered. Those in max mode were put together from several calls."""
    return case.name[0].isdigit() and case.kwargs.get("mode") != "max"


def check(recipe, case, boxes, **kwargs):
    features = case.features([tensor.transpose(0, 3, 1, 2) for tensor in case.maps])
    case.check_output(recipe(features, boxes, **kwargs).numpy().transpose(0, 2, 3, 1))


def translate(case, **names):
    """The case's keywords under the other library's names. None drops one that it lacks."""
    kwargs = {names.get(name, name): value for name, value in case.kwargs.items()}
    kwargs.pop(None, None)
    return kwargs


@pytest.mark.parametrize("op", TORCHVISION)
def test_torchvision(recipes, op):
    recipe = getattr(recipes, f"torchvision_{TORCHVISION[op]}")
    for case in load(lambda case: is_from_torchvision(case) and case.op == op):
        aligned = "aligned" if op == "roi_align" else None
        kwargs = translate(case, mode=None, aligned=aligned, canonical_size="canonical_scale")
        check(recipe, case, case.boxes, **kwargs)


def test_mmcv(recipes):
    for case in load(lambda case: "mmcv" in case.name):
        if case.op == "roi_pooling":
            check(recipes.mmcv_roi_pool, case, case.boxes, **translate(case, spatial_scale=None))
        else:
            recipe = getattr(recipes, f"mmcv_{case.op}")
            check(recipe, case, case.boxes, **translate(case, mode="pool_mode"))


def test_detectron2(recipes):
    for case in load(lambda case: "detectron2" in case.name):
        boxes, kwargs = case.boxes.copy(), translate(case, mode=None, aligned=None, clockwise=None)
        boxes[:, 5:] = np.degrees(boxes[:, 5:])
        check(getattr(recipes, f"detectron2_{case.op}"), case, boxes, **kwargs)


def test_detectron2_legacy_pooler_is_torchvisions_pyramid(recipes):
    for case in load(lambda case: case.op == "multilevel_roi_align"):
        names = {"canonical_size": "canonical_box_size", "mode": None, "aligned": None}
        kwargs = translate(case, **names)
        kwargs.update(scales=[1 / stride for stride in kwargs.pop("strides")])
        check(recipes.detectron2_roi_pooler, case, case.boxes, pooler_type="ROIAlign", **kwargs)


@pytest.mark.parametrize("kind", ["ROIAlignV2", "ROIPool", "ROIAlignRotated"])
def test_detectron2_pooler_is_its_op_on_each_level(recipes, kind):
    rng = np.random.default_rng(0)
    maps = [rng.normal(size=(1, 2, side, side)).astype(np.float32) for side in (32, 16)]
    boxes = np.float32([[[10, 20, 90, 110], [3, 5, 125, 120]]])  # Under and over 112.
    if kind == "ROIAlignRotated":
        boxes = np.float32([[[50, 65, 80, 90, 30], [64, 62, 122, 115, -75]]])
    scales, rois = [1 / 4, 1 / 8], np.pad(boxes[0], [(0, 0), (1, 0)])
    pooled = recipes.detectron2_roi_pooler(maps, list(boxes), 3, scales, 0, kind)
    op, ratio = {
        "ROIAlignV2": (recipes.detectron2_roi_align, [0]),
        "ROIPool": (recipes.torchvision_roi_pool, []),
        "ROIAlignRotated": (recipes.detectron2_roi_align_rotated, [0]),
    }[kind]
    for level, scale in enumerate(scales):
        expected = op(maps[level], rois, 3, scale, *ratio)
        np.testing.assert_allclose(pooled[level], expected[level], 1e-5, 1e-5)


def test_detectron2_mask_targets_are_its_op_on_float_masks(recipes):
    masks = np.random.default_rng(0).random((2, 20, 30)) < 0.5
    rois = np.float32([[0, 1.3, 2.1, 17.7, 15.2], [1, 8.6, -2.3, 33.1, 11.4]])
    expected = recipes.detectron2_roi_align(np.float32(masks[:, None]), rois, 5, 1.0, 0)[:, 0]
    targets = recipes.detectron2_mask_targets(masks, rois[:, 1:], 5)
    np.testing.assert_array_equal(targets, expected >= 0.5)
    assert 0 < np.mean(targets) < 1


def test_the_mmcv_recipe_reads_the_column_that_the_page_warns_of(recipes):
    columns = np.arange(70, dtype=np.float32).reshape(1, 1, 1, 70)
    output = recipes.mmcv_roi_pool(columns, [[0, 7, 0, 63, 0]], (1, 7))
    assert output[0, 0, 0, -1] == 64
