"""`python -m tensorflow_roi_pooling export`."""

import argparse
import functools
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
    add = parser.add_argument
    turn_off = functools.partial(add, action="store_false")
    add("source", metavar="IN", help="the SavedModel's folder")
    add("target", metavar="OUT", help="a file for tflite and onnx, else a folder")
    add("--to", choices=FORMATS, help="default: OUT's suffix, else savedmodel")
    add("--overwrite", action="store_true", help="replace an earlier OUT")
    add("--signature", metavar="NAME", help="tflite, onnx: convert only this one")
    text = "savedmodel, native: allow another library's op, which your server has; repeatable"
    add("--keep-op", dest="keep_ops", metavar="OP", action="append", default=[], help=text)
    turn_off("--no-xla", dest="xla", help="savedmodel: faster on a CPU, but XLA cannot compile it")
    turn_off("--no-roi-nodes", dest="roi_nodes", help="onnx: use neither RoiAlign nor MaxRoiPool")
    text = "tflite: quantise the layers, with ranges from these typical inputs"
    add("--representative-dataset", "--int8", metavar="FILE.npz", help=text)
    add("--check", metavar="FILE.npz", help="refuse an export that differs from IN on these inputs")
    text = "for --check: of an output's largest value; default: 1e-4, or 0.1 for int8"
    add("--tolerance", type=float, metavar="SHARE", help=text)
    turn_off("--quiet", dest="verbose", help="name no steps")
    arguments = parser.parse_args(argv)
    try:
        export_model(**vars(arguments))
    except ExportError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    print(f"Wrote {arguments.target}")
    return 0
