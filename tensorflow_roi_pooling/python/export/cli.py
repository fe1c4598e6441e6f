"""`python -m tensorflow_roi_pooling export`."""

import argparse
import functools
import re
import sys
from collections.abc import Sequence

from tensorflow_roi_pooling.python.export.errors import ExportError
from tensorflow_roi_pooling.python.export.exporter import FORMATS, export_model


def main(argv: Sequence[str] | None = None) -> int:
    """Takes the arguments after `export`, and returns the exit status."""
    parser = argparse.ArgumentParser(
        prog="python -m tensorflow_roi_pooling export",
        description="Write a copy of a model that runs without this library. Or, with "
        "--to native, one whose CropAndResize nodes run on this library's kernels.",
    )
    add = parser.add_argument
    turn_off = functools.partial(add, action="store_false")
    add("source", metavar="IN", help="a SavedModel's folder, or a frozen graph's file")
    add("target", metavar="OUT", help="a file for tflite and onnx, else a folder")
    add("--to", choices=FORMATS, help="default: OUT's suffix, else savedmodel")
    add("--overwrite", action="store_true", help="replace an earlier OUT")
    repeatable = functools.partial(add, action="append", default=[])
    text = "fix an input's sizes, as in images=1,640,640,3, with ? or -1 to leave one; repeatable"
    repeatable("--shape", dest="shapes", type=_read_shape, metavar="NAME=SIZES", help=text)
    text = "frozen graph: a tensor to feed; repeatable; default: the placeholders"
    repeatable("--input", dest="inputs", metavar="NAME", help=text)
    text = "frozen graph: a tensor to compute; repeatable"
    repeatable("--output", dest="outputs", metavar="NAME", help=text)
    add("--signature", metavar="NAME", help="tflite, onnx: convert only this one")
    text = "savedmodel, native: allow another library's op, which your server has; repeatable"
    repeatable("--keep-op", dest="keep_ops", metavar="OP", help=text)
    turn_off("--no-xla", dest="xla", help="savedmodel: faster on a CPU, but XLA cannot compile it")
    turn_off("--no-roi-nodes", dest="roi_nodes", help="onnx: use neither RoiAlign nor MaxRoiPool")
    text = "tflite: quantise the layers, with ranges from these typical inputs"
    add("--representative-dataset", "--int8", metavar="FILE.npz", help=text)
    add("--check", metavar="FILE.npz", help="refuse an export that differs from IN on these inputs")
    text = "for --check: of an output's largest value; default: 1e-4, or 0.1 for int8"
    add("--tolerance", type=float, metavar="SHARE", help=text)
    turn_off("--quiet", dest="verbose", help="name no steps")
    arguments = parser.parse_args(argv)
    pairs, arguments.shapes = arguments.shapes, dict(arguments.shapes)
    if twice := [name for name, sizes in pairs if arguments.shapes[name] != sizes]:
        parser.error(f"--shape gives {twice[0]} two different shapes")
    # No tensor has a comma in its name, and other converters take lists so.
    arguments.inputs, arguments.outputs = (
        [name.strip() for names in given for name in names.split(",")]
        for given in (arguments.inputs, arguments.outputs)
    )
    try:
        export_model(**vars(arguments))
    except ExportError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    print(f"Wrote {arguments.target}")
    return 0


def _read_shape(text: str) -> tuple[str, list[int]]:
    name, _, listed = text.rpartition("=")
    sizes = re.sub(r"\?|None", "-1", listed.strip("[]() ")).split(",")
    if (
        not name
        or not all(re.fullmatch(r"\s*(\d*|-1)\s*", size) for size in sizes)
        or "" in sizes[:-1]
    ):
        raise argparse.ArgumentTypeError(f"must be like images=1,640,640,3, got {text!r}")
    return name, [int(size) for size in sizes if size.strip()]
