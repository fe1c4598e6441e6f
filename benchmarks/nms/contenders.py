"""Each library's suppression of a workload. Each function imports its own library."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from benchmarks import cuda
from benchmarks.nms.core import Suppression
from benchmarks.nms.workloads import Workload
from benchmarks.workloads import Floats


class Contender(NamedTuple):
    """`run` does the work and waits for it, unless it is only queued: see `is_queued`."""

    run: Callable[[], Any]
    scores: Callable[[Any], list[Any]] | None
    """The scores that each image keeps, given what `run` returned. None if its rule differs."""
    is_queued: bool = False


def our_kernels(work: Workload, boxes: Floats, scores: Floats, device: str) -> Contender | None:
    if device != "gpu":
        return None
    cuda.start()
    call = Suppression(boxes[:, :, None], scores, work.keeps, on_gpu=True, **work.options)

    def kept(_: Any) -> list[Any]:
        *_, values, _, counts = call.results()
        return [row[:count] for row, count in zip(values, counts, strict=True)]

    return Contender(call.run, kept, is_queued=True)


def _in_tensorflow(suppress: Any, boxes: Floats, scores: Floats, device: str) -> Contender:
    """`suppress` gives each image's padded scores and its count."""
    import tensorflow as tf

    function = tf.function(suppress, autograph=False)
    with tf.device(device):
        inputs = tf.identity(boxes), tf.identity(scores)

    def run() -> Any:
        with tf.device(device):
            results = function(*inputs)
        if device == "gpu":
            tf.test.experimental.sync_devices()
        return results

    return Contender(run, lambda r: [row.numpy()[: int(n)] for row, n in zip(*r, strict=True)])


def our_op(work: Workload, boxes: Floats, scores: Floats, device: str) -> Contender:
    import tensorflow_roi_pooling as roi

    options = work.options
    function = roi.nms_rotated if options.pop("rotated", False) else roi.nms

    def suppress(boxes: Any, scores: Any) -> Any:
        kept = function(boxes, scores, work.keeps, **options, implementation="native")
        return kept.scores, kept.count

    return _in_tensorflow(suppress, boxes, scores, device)


def tensorflow(work: Workload, boxes: Floats, scores: Floats, device: str) -> Contender | None:
    import tensorflow as tf

    if work.shape != "upright":
        return None
    thresholds = work.iou_threshold, work.score_threshold

    def of_one_class(boxes: Any, scores: Any) -> Any:
        if work.soft_sigma:
            return tf.image.non_max_suppression_with_scores(
                boxes, scores, work.keeps, 1.0, work.score_threshold, work.soft_sigma
            )[1]
        indices = tf.image.non_max_suppression(boxes, scores, work.keeps, *thresholds)
        return tf.gather(scores, indices)

    def suppress(boxes: Any, scores: Any) -> Any:
        if work.classes == 1:
            kept = [of_one_class(boxes[n], scores[n, :, 0]) for n in range(work.images)]
            return kept, [tf.size(each) for each in kept]
        result = tf.image.combined_non_max_suppression(
            boxes[:, :, None], scores, work.keeps, work.keeps, *thresholds, clip_boxes=False
        )
        return result.nmsed_scores, result.valid_detections

    return _in_tensorflow(suppress, boxes, scores, device)


def torchvision(work: Workload, boxes: Floats, scores: Floats, device: str) -> Contender | None:
    import torch
    from torchvision import ops

    if work.soft_sigma or work.shape != "upright":
        return None
    place = "cuda" if device == "gpu" else "cpu"
    images = list(zip(*(torch.from_numpy(x).to(place) for x in (boxes, scores)), strict=True))

    def of_image(boxes: Any, scores: Any) -> Any:
        rows, classes = torch.where(scores > work.score_threshold)
        values = scores[rows, classes]
        if work.classes == 1:
            return values[ops.nms(boxes[rows], values, work.iou_threshold)[: work.keeps]]
        kept = ops.batched_nms(boxes[rows], values, classes, work.iou_threshold)
        return values[kept[: work.keeps]]

    def run() -> list[Any]:
        results = [of_image(*image) for image in images]
        if device == "gpu":
            torch.cuda.synchronize()
        return results

    return Contender(run, lambda results: [each.cpu().numpy() for each in results])


def onnxruntime(work: Workload, boxes: Floats, scores: Floats, device: str) -> Contender | None:
    """Its scores come by class, and it is not timed on choosing the best of all classes."""
    import onnx
    import onnxruntime as runtime

    if device != "cpu" or work.soft_sigma or work.shape != "upright":
        return None
    graph = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 11]>
        nms (float[N, K, 4] b, float[N, C, K] s, int64[1] m, float[1] i, float[1] t)
            => (int64[M, 3] kept) { kept = NonMaxSuppression(b, s, m, i, t) }
    """)
    session = runtime.InferenceSession(graph.SerializeToString())
    feed = {
        "b": boxes,
        "s": np.ascontiguousarray(scores.transpose(0, 2, 1)),
        "m": np.array([work.keeps]),
        "i": np.array([work.iou_threshold], np.float32),
        "t": np.array([work.score_threshold], np.float32),
    }

    def kept(results: Any) -> list[Any]:
        images, classes, rows = results[0].T
        values = scores[images, rows, classes]
        return [-np.sort(-values[images == n])[: work.keeps] for n in range(work.images)]

    return Contender(lambda: session.run(None, feed), kept)


def opencv(work: Workload, boxes: Floats, scores: Floats, device: str) -> Contender | None:
    """It cannot stop once it has kept enough, and it gives a nested box an IoU of 1."""
    import cv2

    if device != "cpu" or work.shape != "rotated":
        return None
    rectangles = [((x, y), (w, h), -np.degrees(turn)) for x, y, w, h, turn in boxes[0].tolist()]
    arguments = (rectangles, scores[0, :, 0].tolist(), work.score_threshold, work.iou_threshold)
    return Contender(lambda: cv2.dnn.NMSBoxesRotated(*arguments), None)


ALL = {
    "Our kernels": our_kernels,
    "roi.nms": our_op,
    "TensorFlow": tensorflow,
    "torchvision": torchvision,
    "ONNX Runtime": onnxruntime,
    "OpenCV": opencv,
}
