"""Saves a model with a native op, builds serve.cc, and checks that it gives Python's result."""

import argparse
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

import tensorflow_roi_pooling as roi
from tensorflow_op_kit.abi import TensorFlowBuild
from tensorflow_op_kit.compilers import find_cxx
from tensorflow_op_kit.headers import included_by
from tensorflow_op_kit.package import OpPackage
from tensorflow_op_kit.toolchain import Toolchain

PACKAGE = OpPackage(Path(roi.__file__).parent)
SOURCE = Path(__file__).with_name("serve.cc")


def save_model(folder: Path) -> np.ndarray:
    """Returns the model's result for the input that serve.cc gives it."""

    @tf.function(input_signature=[tf.TensorSpec([None] * 4), tf.TensorSpec([None, 5])])
    def serve(features: tf.Tensor, boxes: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"crops": roi.roi_align(features, boxes, 2, implementation="native")}

    tf.saved_model.save(tf.Module(), str(folder), signatures=serve)
    features = tf.reshape(tf.range(64.0), [1, 8, 8, 1])
    return np.asarray(serve(features, [[0.0, 2, 2, 6, 6]])["crops"])


def build(program: Path) -> None:
    """Links the libraries of the installed TensorFlow, which the op library was built for."""
    tensorflow, toolchain = TensorFlowBuild.running(), Toolchain(find_cxx())
    compiled = program.with_suffix(".o")
    folders = tensorflow.headers.search_path(included_by(SOURCE))
    includes = [tensorflow.include_directory / folder for folder in folders]
    command = toolchain.compile_binding(PACKAGE, SOURCE, tensorflow, includes, cuda=False)
    run([*command, "-o", str(compiled)])
    libraries = ["-l:libtensorflow_cc.so.2", "-l:libtensorflow_framework.so.2"]
    search = [f"-L{tensorflow.directory}", f"-Wl,-rpath,{tensorflow.directory}"]
    run([*toolchain.cxx.command, str(compiled), *search, *libraries, "-o", str(program)])


def run(command: list[str]) -> str:
    """Shows and runs a command, and returns what it printed."""
    print(shlex.join(command), flush=True)
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("build/serving_cc"))
    folder = parser.parse_args().output.resolve()
    expected = save_model(folder / "model")
    build(folder / "serve")
    # A binding that was compiled on import lies in the user's cache, away from the core it needs.
    paths = [str(PACKAGE.lib_directory), os.environ.get("LD_LIBRARY_PATH", "")]
    os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, paths))
    printed = run([str(folder / "serve"), roi.build_info()["library"], str(folder / "model")])
    print(f"C++ gives {printed.strip()}")
    if [float(word) for word in re.findall(r"[^][\s]+", printed)] != expected.ravel().tolist():
        sys.exit(f"Python gives {expected.tolist()}, which differs")
    print("Python gives the same")


if __name__ == "__main__":
    main()
