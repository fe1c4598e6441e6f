"""Crops boxes from a volume whose slices lie far apart, and draws slices of each crop.

The volume is a phantom: a ball, a shell and a ring in noisy tissue. Boxes are in millimetres, and a
scale for each axis makes the crops isotropic.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import tensorflow_roi_pooling as roi
from examples.drawing import draw_box

SHAPE = (48, 192, 192)
SPACING_MM = np.array([2.5, 0.7, 0.7])  # z, y, x
CENTERS_MM = {"ball": (40, 45, 40), "shell": (62, 90, 60), "ring": (80, 55, 95)}
BOX_SIDE_MM = 36
CROP_SIZE = 36
SLICES = (6, 12, 18, 24, 30)


def make_phantom() -> np.ndarray:
    cells_mm = (np.moveaxis(np.indices(SHAPE), 0, -1) + 0.5) * SPACING_MM
    ball, shell, ring = (cells_mm - center for center in CENTERS_MM.values())
    from_circle = np.hypot(np.hypot(ring[..., 0], ring[..., 2]) - 11, ring[..., 1])
    bright = (np.linalg.norm(ball, axis=-1) < 14) | (from_circle < 4)
    bright |= np.abs(np.linalg.norm(shell, axis=-1) - 13) < 2
    return np.random.default_rng(0).normal(0.2 + 0.6 * bright, 0.05).astype(np.float32)


def crop(volume: np.ndarray, boxes_mm: np.ndarray) -> np.ndarray:
    """[boxes, depth, height, width], in cells of one millimetre."""
    crops = roi.roi_align_3d(
        volume[None, ..., None],
        boxes_mm,
        CROP_SIZE,
        spatial_scale=(1 / SPACING_MM).tolist(),
        box_format="zyxzyx",
    )
    return np.asarray(crops)[..., 0]


def draw(volume: np.ndarray, boxes_mm: np.ndarray, crops: np.ndarray, path: Path) -> None:
    """Writes a row for each box: the slice through its middle, and then slices of its crop."""
    figure = Figure(figsize=(13, 7), layout="constrained")
    rows = figure.subplots(len(crops), 1 + len(SLICES))
    for index, name in enumerate(CENTERS_MM):
        z1, y1, x1, z2, y2, x2 = boxes_mm[index] / np.tile(SPACING_MM, 2)
        middle = int((z1 + z2) / 2)
        pictures = {f"Slice {middle} of the volume": volume[middle]}
        pictures |= {f"{depth} mm into the box": crops[index, depth] for depth in SLICES}
        for panel, (title, picture) in zip(rows[index], pictures.items(), strict=True):
            panel.imshow(picture, cmap="gray", vmin=0, vmax=1)
            panel.set_title(title)
            panel.set_axis_off()
        draw_box(rows[index][0], np.array([x1, y1, x2, y2]), name, f"C{index}")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)


def main(argv: list[str] | None = None) -> np.ndarray:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--output", type=Path, default=Path("build/volume.png"), help="default: %(default)s"
    )
    output = parser.parse_args(argv).output

    volume, centers = make_phantom(), np.array(list(CENTERS_MM.values()))
    boxes_mm = np.hstack([centers - BOX_SIDE_MM / 2, centers + BOX_SIDE_MM / 2])
    crops = crop(volume, boxes_mm)
    draw(volume, boxes_mm, crops, output)
    print(f"Cropped {len(crops)} boxes from {SHAPE} to {crops.shape[1:]} and wrote {output}")
    return crops


if __name__ == "__main__":
    main()
