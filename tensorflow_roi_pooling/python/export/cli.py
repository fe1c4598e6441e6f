"""`python -m tensorflow_roi_pooling export`."""

import argparse
import sys
from collections.abc import Sequence

from tensorflow_roi_pooling.python.export.errors import ExportError
from tensorflow_roi_pooling.python.export.exporter import FORMATS, export_model


def main(argv: Sequence[str] | None = None) -> int:
    """Takes the arguments after `export`, and returns the exit status."""
    parser = argparse.ArgumentParser(
        prog="python -m tensorflow_roi_pooling export",
        description="Write a copy of a SavedModel that runs without this library. Or, with "
        "--to native, one whose CropAndResize nodes run on this library's kernels.",
    )
    parser.add_argument("source", metavar="IN", help="the SavedModel's folder")
    parser.add_argument("target", metavar="OUT", help="a file for tflite and onnx, else a folder")
    parser.add_argument("--to", choices=FORMATS, help="default: OUT's suffix, else savedmodel")
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier OUT")
    parser.add_argument("--signature", metavar="NAME", help="tflite, onnx: convert only this one")
    parser.add_argument(
        "--keep-op",
        dest="keep_ops",
        metavar="OP",
        action="append",
        default=[],
        help="savedmodel, native: allow another library's op, which your server has; repeatable",
    )
    parser.add_argument(
        "--no-xla",
        dest="xla",
        action="store_false",
        help="savedmodel: faster on a CPU, but XLA cannot compile the result",
    )
    parser.add_argument(
        "--no-roi-nodes",
        dest="roi_nodes",
        action="store_false",
        help="onnx: use the portable path in place of RoiAlign and MaxRoiPool",
    )
    parser.add_argument(
        "--int8",
        "--representative-dataset",
        dest="representative_dataset",
        metavar="FILE.npz",
        help="tflite: quantise the layers, with ranges from these typical inputs",
    )
    parser.add_argument(
        "--check", metavar="FILE.npz", help="refuse an export that differs from IN on these inputs"
    )
    parser.add_argument(
        "--tolerance",
        type=float,
        metavar="SHARE",
        help="for --check: of an output's largest value; default: 1e-4, or 0.1 for int8",
    )
    parser.add_argument("--quiet", dest="verbose", action="store_false", help="name no steps")
    arguments = parser.parse_args(argv)
    try:
        export_model(**vars(arguments))
    except ExportError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    print(f"Wrote {arguments.target}")
    return 0
