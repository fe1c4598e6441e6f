"""Region-of-interest ops and non-max suppression for TensorFlow, on CPU and GPU.

Importing this package registers the ops and their gradients, so import it before loading a
SavedModel that uses them. It changes nothing else until `enable` is called. `layers`, `compat`,
`enable` and the exporter load on first use: the ops need none of them, and no Keras.
"""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from tensorflow_roi_pooling.python import onnx_guard as _onnx_guard
from tensorflow_roi_pooling.python.masks.api import paste_masks
from tensorflow_roi_pooling.python.nms.api import nms, nms_rotated
from tensorflow_roi_pooling.python.nms.call import Detections
from tensorflow_roi_pooling.python.nms.pairs import rotated_iou
from tensorflow_roi_pooling.python.ops import api as _api
from tensorflow_roi_pooling.python.ops.api import *  # noqa: F403
from tensorflow_roi_pooling.python.ops.runtime import build_info

if TYPE_CHECKING:
    from tensorflow_roi_pooling import compat as compat
    from tensorflow_roi_pooling import layers as layers
    from tensorflow_roi_pooling.python.export import ExportError, export_model
    from tensorflow_roi_pooling.python.switch.stock_ops import stock_ops
    from tensorflow_roi_pooling.python.switch.switching import disable, enable

__all__ = ["Detections", "ExportError", "build_info", "export_model"]
__all__ += ["nms", "nms_rotated", "paste_masks", "rotated_iou"]
__all__ += ["disable", "enable", "stock_ops"]
__all__ += _api.__all__

_LAZY_MODULES = ("compat", "layers")
_LAZY_NAMES = {
    "ExportError": "export",
    "export_model": "export",
    "disable": "switch.switching",
    "enable": "switch.switching",
    "stock_ops": "switch.stock_ops",
}


def __getattr__(name: str) -> Any:
    if name in _LAZY_MODULES:
        return importlib.import_module(f"{__name__}.{name}")
    if name in _LAZY_NAMES:
        return getattr(importlib.import_module(f"{__name__}.python.{_LAZY_NAMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY_MODULES, *_LAZY_NAMES})


_onnx_guard.install()

# A .keras file finds the layers only if they are registered, so where Keras is loaded already,
# load them too.
if "keras" in sys.modules:
    importlib.import_module(f"{__name__}.layers")
