"""Reads a SavedModel's graphs, and writes changed ones beside copies of its other files."""

import os
import shutil
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.compat.v1 import MetaGraphDef

from tensorflow_roi_pooling.python.export.errors import ExportError, blaming
from tensorflow_roi_pooling.python.private import SavedModel, parse_saved_model, write_fingerprint

_GRAPH_FILES = ("saved_model.pb", "saved_model.pbtxt")
_FINGERPRINT_FILE = "fingerprint.pb"


def is_saved_model(folder: Path) -> bool:
    return any((folder / name).is_file() for name in _GRAPH_FILES)


def list_contents(folder: Path) -> list[Path]:
    """Everything under `folder`, through links too. A folder comes before what it holds."""
    walk = os.walk(folder, onerror=_raise, followlinks=True)
    return [Path(parent, name) for parent, folders, files in walk for name in folders + files]


def read(folder: Path) -> SavedModel:
    """Parses the graphs, which needs none of their ops to be registered."""
    if not is_saved_model(folder):
        raise ExportError(
            f"{folder} is not a SavedModel: it has no saved_model.pb. "
            "Write one with model.export() or tf.saved_model.save()"
        )
    try:
        model = parse_saved_model(str(folder))
    except OSError as error:
        raise ExportError(f"{folder} is damaged: {error}") from error
    if not model.meta_graphs:
        raise ExportError(f"{folder} is damaged: it holds no graph")
    for meta in model.meta_graphs:
        for asset in meta.asset_file_def:
            if not (folder / "assets" / asset.filename).exists():
                raise ExportError(f"{folder} is damaged: assets/{asset.filename} is missing")
    if any(meta.HasField("saver_def") for meta in model.meta_graphs):
        _check_variables(folder)
    return model


def _check_variables(folder: Path) -> None:
    """Reads each variable, and so verifies its checksum."""
    if not (folder / "variables" / "variables.index").is_file():
        raise ExportError(f"{folder} is damaged: variables/variables.index is missing")
    with blaming(f"{folder} is damaged: its variables cannot be read"):
        reader = tf.train.load_checkpoint(str(folder / "variables" / "variables"))
        for name, dtype in reader.get_variable_to_dtype_map().items():
            if dtype != tf.variant:
                reader.get_tensor(name)


def write(model: SavedModel, source: Path, target: Path) -> None:
    """Writes `model` to the new folder `target`, with the variables and assets of `source`."""
    target.mkdir()
    for path in list_contents(source):
        name = path.relative_to(source)
        if path.is_dir():
            (target / name).mkdir()
        elif str(name) not in (*_GRAPH_FILES, _FINGERPRINT_FILE):
            shutil.copyfile(path, target / name)
    (target / _GRAPH_FILES[0]).write_bytes(model.SerializeToString(deterministic=True))
    if (source / _FINGERPRINT_FILE).exists():
        write_fingerprint(str(target))


def choose_signatures(
    model: SavedModel, wanted: str | None, only_one: bool
) -> tuple[MetaGraphDef, dict[str, Any]]:
    """The graph that is meant for serving, and the `SignatureDef` `wanted` or else all."""
    serving = (meta for meta in model.meta_graphs if list(meta.meta_info_def.tags) == ["serve"])
    meta = next(serving, model.meta_graphs[0])
    names = sorted(name for name in meta.signature_def if not name.startswith("__saved_model"))
    if not names:
        raise ExportError("the model has no signature. Pass `signatures` to tf.saved_model.save()")
    if wanted is not None and wanted not in names:
        raise ExportError(f"the model has no signature {wanted!r}, only {', '.join(names)}")
    if wanted is None and only_one and len(names) > 1:
        if "serving_default" not in names:
            raise ExportError(f"ONNX holds one signature. Choose among {', '.join(names)}")
        wanted = "serving_default"
    return meta, {name: meta.signature_def[name] for name in ([wanted] if wanted else names)}


def _raise(error: OSError) -> None:
    raise error
