"""Reads a SavedModel's graphs, runs them, and writes changed ones beside its other files."""

import contextlib
import fnmatch
import functools
import glob
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.compat.v1 import MetaGraphDef, NodeDef, Session

from tensorflow_roi_pooling.python.export import graphs
from tensorflow_roi_pooling.python.export.errors import ExportError, blaming
from tensorflow_roi_pooling.python.private import (
    SavedModelLoader,
    parse_saved_model,
    write_fingerprint,
)

Arrays = Mapping[str, Any]
Signatures = dict[str, Callable[[Arrays], Arrays]]

GRAPH_FILES = ("saved_model.pb", "saved_model.pbtxt")
_FINGERPRINT_FILE = "fingerprint.pb"
_OTHER_FILES = (
    *("variables", "variables/variables.index", "variables/variables.data-*-of-?????"),
    *("assets", "debug", "debug/saved_model_debug_info.pb", "keras_metadata.pb"),
)


class Model:
    """The SavedModel to export. Reading it needs none of its ops to be registered."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.proto = folder, _read(folder)
        metas = self.proto.meta_graphs
        self.meta = next((meta for meta in metas if _tags(meta) == ["serve"]), metas[0])
        """The graph that is meant for serving."""
        self.tags = _tags(self.meta)
        named = sorted(self.meta.signature_def.items())
        self.signatures = {name: x for name, x in named if not name.startswith("__saved_model")}
        """The `SignatureDef`s to export."""

    def choose_signatures(self, wanted: str | None, only_one: bool) -> None:
        """Keeps the signature `wanted`. By default that is all, or else the default one."""
        if not (names := ", ".join(self.signatures)):
            raise ExportError(
                "the model has no signature. Pass `signatures` to tf.saved_model.save()"
            )
        if wanted is None and only_one and len(self.signatures) > 1:
            wanted = "serving_default"
        if wanted is not None:
            if wanted not in self.signatures:
                raise ExportError(f"the model has no signature {wanted!r}. Choose among {names}")
            self.signatures = {wanted: self.signatures[wanted]}

    def needed_nodes(self) -> list[NodeDef]:
        """The nodes on which the outputs of `signatures` depend."""
        outputs = [x.name for each in self.signatures.values() for x in each.outputs.values()]
        return list(graphs.needed_nodes(self.meta.graph_def, outputs))

    def write(self, target: Path) -> None:
        """Writes the graphs as they are now to a new folder, with the variables and assets."""
        target.mkdir()
        for path in list_contents(self.folder):
            name = path.relative_to(self.folder)
            if path.is_dir():
                (target / name).mkdir()
            elif str(name) not in (*GRAPH_FILES, _FINGERPRINT_FILE):
                shutil.copyfile(path, target / name)
        for meta in self.proto.meta_graphs:
            graphs.list_ops(meta)
        (target / GRAPH_FILES[0]).write_bytes(self.proto.SerializeToString(deterministic=True))
        if (self.folder / _FINGERPRINT_FILE).exists():
            write_fingerprint(str(target))

    @contextlib.contextmanager
    def convertible(self) -> Iterator[str]:
        """Yields the folder of a temporary copy that TFLite's converter or tf2onnx can digest."""
        graph = self.meta.graph_def
        # Converters have no calls, and do not inline a function that is marked for XLA.
        for holder in (*graph.library.function, *graphs.all_nodes(graph)):
            for name in ("_XlaMustCompile", "_noinline"):
                holder.attr.pop(name, None)
        graphs.bypass(graph, "PreventGradient", "message")
        with tempfile.TemporaryDirectory() as scratch, tf.device("/CPU:0"):
            self.write(folder := Path(scratch, "model"))
            yield str(folder)

    def load(self, folder: Path) -> Signatures:
        """Loads every graph of the model or of a copy, and gives the served one's signatures."""
        sessions = {(*_tags(x),): open_session(folder, _tags(x)) for x in self.proto.meta_graphs}

        def run(signature: Any, inputs: Arrays) -> Arrays:
            feeds = {signature.inputs[name].name: value for name, value in inputs.items()}
            fetches = {name: info.name for name, info in signature.outputs.items()}
            return dict(sessions[(*self.tags,)].run(fetches, feeds))

        return {name: functools.partial(run, each) for name, each in self.signatures.items()}


def open_session(folder: Path | str, tags: list[str]) -> Session:
    """Loads a graph on the CPU, as TensorFlow Serving does."""
    config = tf.compat.v1.ConfigProto(
        allow_soft_placement=True,
        device_count={"GPU": 0},
        inter_op_parallelism_threads=tf.config.threading.get_inter_op_parallelism_threads(),
        intra_op_parallelism_threads=tf.config.threading.get_intra_op_parallelism_threads(),
    )
    with tf.Graph().as_default():
        session = Session(config=config)
        SavedModelLoader(str(folder)).load(session, tags, clear_devices=True)
    return session


def is_saved_model(folder: Path) -> bool:
    return any((folder / name).is_file() for name in GRAPH_FILES)


def list_contents(folder: Path) -> list[Path]:
    """Everything under `folder`, through links too. A folder comes before what it holds."""
    walk = os.walk(folder, onerror=_raise, followlinks=True)
    return [Path(parent, name) for parent, folders, files in walk for name in folders + files]


def list_strangers(folder: Path) -> list[Path]:
    """The paths in a SavedModel's folder, relative to it, that saving a model does not write."""
    own = [*GRAPH_FILES, _FINGERPRINT_FILE, *_OTHER_FILES]
    with contextlib.suppress(OSError):  # A damaged model's assets cannot be told from other files.
        for asset in _list_assets(parse_saved_model(str(folder))):
            own += [glob.escape(asset), f"{glob.escape(asset)}/*"]
    names = (path.relative_to(folder) for path in sorted(folder.rglob("*")))
    return [name for name in names if not any(fnmatch.fnmatch(str(name), each) for each in own)]


def _list_assets(proto: Any) -> list[str]:
    return [f"assets/{x.filename}" for meta in proto.meta_graphs for x in meta.asset_file_def]


def _read(folder: Path) -> Any:
    if not is_saved_model(folder):
        raise ExportError(
            f"{folder} is not a SavedModel: it has no saved_model.pb. "
            "Write one with model.export() or tf.saved_model.save()"
        )
    with blaming(f"{folder} is damaged"):
        model = parse_saved_model(str(folder))
        if not model.meta_graphs:
            raise ValueError("it holds no graph")
        has_variables = any(meta.HasField("saver_def") for meta in model.meta_graphs)
        for name in _list_assets(model) + ["variables/variables.index"] * has_variables:
            if not (folder / name).exists():
                raise ValueError(f"{name} is missing")
    if has_variables:
        with blaming(f"{folder} is damaged: its variables cannot be read"):
            reader = tf.train.load_checkpoint(str(folder / "variables" / "variables"))
            for name, dtype in reader.get_variable_to_dtype_map().items():
                if dtype != tf.variant:
                    reader.get_tensor(name)  # This verifies its checksum.
    return model


def _tags(meta: MetaGraphDef) -> list[str]:
    return list(meta.meta_info_def.tags)


def _raise(error: OSError) -> None:
    raise error
