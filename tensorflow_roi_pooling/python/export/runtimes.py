"""Loads a model in the runtime of its format, on the CPU, as functions on named arrays."""

import functools
import importlib.util
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from tensorflow_roi_pooling.python.private import SavedModelLoader

Arrays = Mapping[str, Any]
Signatures = dict[str, Callable[[Arrays], Arrays]]

PACKAGES = {"tflite": "ai_edge_litert", "onnx": "onnxruntime"}
"""The runtimes that do not come with TensorFlow."""


def is_installed(to: str) -> bool:
    return to not in PACKAGES or importlib.util.find_spec(PACKAGES[to]) is not None


def load(path: Path, to: str, tags: Sequence[str] = ("serve",)) -> Signatures:
    """An ONNX model's one signature is called "serving_default"."""
    if to == "tflite":
        return _load_tflite(path)
    return _load_onnx(path) if to == "onnx" else _load_saved_model(path, tags)


def _load_saved_model(path: Path, tags: Sequence[str]) -> Signatures:
    """In a session, as TensorFlow Serving does."""
    config = tf.compat.v1.ConfigProto(
        allow_soft_placement=True,
        device_count={"GPU": 0},
        inter_op_parallelism_threads=tf.config.threading.get_inter_op_parallelism_threads(),
        intra_op_parallelism_threads=tf.config.threading.get_intra_op_parallelism_threads(),
    )
    with tf.Graph().as_default():
        session = tf.compat.v1.Session(config=config)
        meta = SavedModelLoader(str(path)).load(session, list(tags), clear_devices=True)

    def run(signature: Any, inputs: Arrays) -> Arrays:
        feeds = {signature.inputs[name].name: value for name, value in inputs.items()}
        return dict(session.run({key: x.name for key, x in signature.outputs.items()}, feeds))

    return {name: functools.partial(run, each) for name, each in meta.signature_def.items()}


def _load_tflite(path: Path) -> Signatures:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(model_content=path.read_bytes())
    runners = {x: interpreter.get_signature_runner(x) for x in interpreter.get_signature_list()}

    def run(name: str, inputs: Arrays) -> Arrays:
        return dict(runners[name](**inputs))

    return {name: functools.partial(run, name) for name in runners}


def _load_onnx(path: Path) -> Signatures:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = tf.config.threading.get_intra_op_parallelism_threads()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    wanted = [value.name for value in session.get_inputs()]
    names = [value.name for value in session.get_outputs()]

    def run(inputs: Arrays) -> Arrays:
        results = session.run(names, {name: inputs[name] for name in wanted})
        return dict(zip(names, results, strict=True))

    return {"serving_default": run}
