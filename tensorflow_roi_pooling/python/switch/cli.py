"""`python -m tensorflow_roi_pooling run`."""

import argparse
import runpy
import sys
from pathlib import Path

from tensorflow_roi_pooling.python.switch.switching import enable


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m tensorflow_roi_pooling run",
        description="Call enable(), and then run a script as Python would.",
    )
    parser.add_argument("-m", action="store_true", dest="is_module", help="SCRIPT names a module")
    parser.add_argument("script", metavar="SCRIPT")
    parser.add_argument("arguments", metavar="ARGUMENT", nargs="*", help="passed to the script")
    # All that follows the script is the script's own, a `--` included.
    end = next((at + 1 for at, word in enumerate(arguments) if word[:1] != "-"), len(arguments))
    options = parser.parse_args(arguments[:end])
    if not options.is_module and not Path(options.script).exists():
        parser.error(f"there is no {options.script}")
    enable()
    sys.argv = [options.script, *arguments[end:]]
    if options.is_module:
        runpy.run_module(options.script, run_name="__main__", alter_sys=True)
    else:
        sys.path[0] = str(Path(options.script).resolve().parent)
        runpy.run_path(options.script, run_name="__main__")
    return 0
