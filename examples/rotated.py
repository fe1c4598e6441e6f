"""Suppresses rotated boxes, pools the survivors, and draws both.

The scene is a made-up harbour, whose boats lie so close that upright boxes would suppress each
other. Each has many noisy boxes, as from a detector.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

import tensorflow_roi_pooling as roi

# cx, cy, w, h, and the angle in radians, anticlockwise.
MOORED = [[80 + 18 * n, 75 + 22 * n, 120, 20, 0.7] for n in range(4)]
BOATS = np.array([*MOORED, [235, 190, 130, 30, -2]])
IMAGE_SIZE = (280, 320)
CROP_SIZE = (24, 96)


def make_image() -> np.ndarray:
    """Each boat is an ellipse that grows brighter towards its bow."""
    y, x = np.indices(IMAGE_SIZE) + 0.5
    image = np.random.default_rng(0).normal(0.1, 0.03, IMAGE_SIZE)
    for cx, cy, width, height, angle in BOATS:
        place = ((x - cx) + 1j * (y - cy)) * np.exp(1j * angle)
        along, across = place.real / width, place.imag / height
        image += (np.hypot(along, across) < 0.5) * (0.6 + 0.5 * along)
    return image.astype(np.float32)


def make_candidates() -> tuple[np.ndarray, np.ndarray]:
    """Boxes and scores. The nearer a box is to its boat, the higher it scores."""
    errors = np.random.default_rng(0).normal(size=(30, *BOATS.shape))
    boxes = BOATS + errors * [2, 2, 5, 1.5, 0.04]
    return boxes.reshape(-1, 5), np.exp(-np.mean(errors**2, axis=2)).ravel()


def outline(axes: Axes, box: np.ndarray, color: str, linewidth: float) -> None:
    cx, cy, width, height, angle = box
    corner = (cx - width / 2 - 0.5, cy - height / 2 - 0.5)  # imshow's pixel centres are whole.
    turned = Rectangle(corner, width, height, angle=-np.degrees(angle), rotation_point="center")
    turned.set(fill=False, color=color, linewidth=linewidth)
    axes.add_patch(turned)


def draw(
    image: np.ndarray, boxes: np.ndarray, kept: np.ndarray, crops: np.ndarray, path: Path
) -> None:
    figure = Figure(figsize=(13, 4.5), layout="constrained")
    panels: dict[str, Axes] = figure.subplot_mosaic(
        [["all", "kept", f"C{n}"] for n in range(len(crops))]
    )
    for panel, picture in zip(panels.values(), [image, image, *crops], strict=True):
        panel.imshow(picture, cmap="gray", vmin=0, vmax=1)
        panel.set_axis_off()
    panels["all"].set_title(f"{len(boxes)} candidates")
    panels["kept"].set_title(f"{len(kept)} kept by nms_rotated")
    panels["C0"].set_title("Pooled by roi_align_rotated")
    for box in boxes:
        outline(panels["all"], box, "gold", 0.3)
    for number, box in enumerate(kept):
        outline(panels["kept"], box, f"C{number}", 2)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)


def main(argv: list[str] | None = None) -> tuple[np.ndarray, np.ndarray]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--output", type=Path, default=Path("build/rotated.png"), help="default: %(default)s"
    )
    output = parser.parse_args(argv).output

    image, (boxes, scores) = make_image(), make_candidates()
    found = roi.nms_rotated(boxes, scores, 20, iou_threshold=0.3)
    kept = np.asarray(found.boxes[: found.count])
    crops = np.asarray(roi.roi_align_rotated(image[None, ..., None], kept, CROP_SIZE))[..., 0]
    draw(image, boxes, kept, crops, output)
    print(f"Kept {len(kept)} of {len(boxes)} boxes, pooled each to {CROP_SIZE} and wrote {output}")
    return kept, crops


if __name__ == "__main__":
    main()
