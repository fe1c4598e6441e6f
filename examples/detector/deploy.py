"""Exports the trained detector three ways and in int8, and checks each one's results."""

import argparse
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import tensorflow as tf

import tensorflow_roi_pooling as roi
from examples.detector import report, serve
from examples.detector.model import Detector
from examples.detector.scenes import NO_DIGIT, make_scenes
from examples.detector.train import OUTPUT, WEIGHTS_NAME

FORMATS = ("savedmodel", "tflite", "onnx")
TOLERANCE = 1e-4
NUM_SCENES = 64
CALIBRATION_SCENES = 128
SCORED_SCENES = 512
MOST_AP50_LOST = 0.02


def export(detector: Detector, images: np.ndarray, folder: Path) -> None:
    """Writes an ordinary SavedModel, which needs this library, and three models that do not."""
    signature = [tf.TensorSpec([None, *images.shape[1:]], tf.float32, name="images")]
    detector.export(str(folder / "native"), input_signature=signature, verbose=False)
    for kind in FORMATS:
        roi.export_model(folder / "native", folder / f"detector.{kind}", to=kind, overwrite=True)


def agrees(kind: str, found: Mapping[str, np.ndarray], expected: Mapping[str, np.ndarray]) -> bool:
    """Prints the largest absolute difference in each output, and says whether all are small."""
    gaps = {name: np.abs(found[name] - value).max() for name, value in expected.items()}
    is_close = all(gap <= TOLERANCE for gap in gaps.values())
    listed = ", ".join(f"{name} {gap:.1e}" for name, gap in gaps.items())
    print(f"{kind:10}  {'ok' if is_close else 'DIFFERS'}  largest differences: {listed}")
    return is_close


def int8_keeps_its_accuracy(folder: Path) -> bool:
    """Quantises on training scenes, and prints AP50 on test scenes beside the float model's."""
    typical = make_scenes(CALIBRATION_SCENES, test=False).images
    paths = folder / "detector.tflite", folder / "detector_int8.tflite"
    roi.export_model(folder / "native", paths[1], overwrite=True, representative_dataset=typical)
    scenes = make_scenes(SCORED_SCENES, test=True)
    images = scenes.images.astype(np.float32)
    before, after = (
        report.average_precision(scenes, serve.run_tflite(x, images))[1] for x in paths
    )
    is_close = after >= before - MOST_AP50_LOST
    print(
        f"{'int8':10}  {'ok' if is_close else 'DIFFERS'}  AP50 {after:.3f} on {SCORED_SCENES} "
        f"scenes, and {before:.3f} in float; {paths[1].stat().st_size // 1000} kB, "
        f"and {paths[0].stat().st_size // 1000} kB in float"
    )
    return is_close


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default = "default: %(default)s"
    parser.add_argument("--weights", type=Path, default=OUTPUT / WEIGHTS_NAME, help=default)
    parser.add_argument("--output", type=Path, default=OUTPUT / "exports", help=default)
    arguments = parser.parse_args(argv)
    if not arguments.weights.is_file():
        parser.error(f"{arguments.weights} is missing. Run `make detector` first")

    images = make_scenes(NUM_SCENES, test=True).images.astype(np.float32)
    with tf.device("/CPU:0"):  # A GPU would round float32 convolutions to TF32.
        detector = Detector()  # In float32, whatever precision it was trained in.
        detector.load_weights(arguments.weights)
        expected = {name: value.numpy() for name, value in detector(images).items()}
    count = np.count_nonzero(expected["labels"] != NO_DIGIT)
    if not count:
        sys.exit("The detector finds nothing, so there is nothing to compare. Train it for longer.")

    export(detector, images, arguments.output)
    np.save(arguments.output / "images.npy", images)
    subprocess.run([sys.executable, "-m", "examples.detector.serve", arguments.output], check=True)
    print(f"Wrote {arguments.output}. Comparing {count} detections in {NUM_SCENES} scenes:")
    verdicts = [
        agrees(kind, np.load(arguments.output / f"{kind}.npz"), expected) for kind in FORMATS
    ]
    if not all(verdicts):
        sys.exit(f"An export differs from the detector by more than {TOLERANCE}")
    if not int8_keeps_its_accuracy(arguments.output):
        sys.exit(f"The int8 export loses more than {MOST_AP50_LOST} of AP50")


if __name__ == "__main__":
    main()
