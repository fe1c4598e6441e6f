"""Puts the stand-ins in place and takes them out again, in modules imported before or after."""

import functools
import inspect
import operator
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from types import ModuleType
from typing import Any

import wrapt

from tensorflow_op_kit import FallbackWarning, tracing_for_xla
from tensorflow_roi_pooling.python.library import LIBRARY
from tensorflow_roi_pooling.python.ops.public import stand_for
from tensorflow_roi_pooling.python.switch import fit
from tensorflow_roi_pooling.python.switch.table import SWITCHES, Switch

SWITCHED, ON_IMPORT, OFF = "switched", "switched on import", "off"

_is_enabled = False
_states: dict[str, str] = {}  # By function, once its module is imported.
_undo: dict[str, Callable[[], None]] = {}
_awaited: set[str] = set()  # Modules that have an import hook.
_warned: set[str] = set()


class Switches(Mapping[str, str]):
    """The present state of each function that `enable` knows, by its full name.

    A state is "switched", "switched on import", "off", or "left: " and the reason.
    """

    def __init__(self, was_enabled: bool) -> None:
        self._was_enabled = was_enabled

    def __getitem__(self, name: str) -> str:
        if name not in list(self):
            raise KeyError(name)
        return _states.get(name, ON_IMPORT) if _is_enabled else OFF

    def __iter__(self) -> Iterator[str]:
        return map(_full_name, SWITCHES)

    def __len__(self) -> int:
        return len(SWITCHES)

    def __repr__(self) -> str:
        width = max(map(len, self))
        rows = [("Function", "State"), *self.items()]
        return "\n".join(f"{name:{width}}  {state}" for name, state in rows)

    def __enter__(self) -> "Switches":
        return self

    def __exit__(self, *_: object) -> None:
        if not self._was_enabled:
            disable()


def enable() -> Switches:
    """Moves the crops and suppressions of TensorFlow and of detection libraries onto our kernels.

    It covers `tf.image`, Model Garden, the Object Detection API, matterport's Mask R-CNN and
    KerasHub, whether they are imported before or after, and imports none of them. Call it before a
    model is built or traced. It holds for the whole process.

    Returns:
        The state of each function, which prints as a table. As a context manager it calls
        `disable` on exit, unless the switch was on already.
    """
    global _is_enabled
    switches, _is_enabled = Switches(_is_enabled), True
    if LIBRARY.ops is None:
        _states.update(dict.fromkeys(switches, "left: there are no native kernels"))
        _warn_once("the stock ops", str(LIBRARY.failure))
        return switches
    for name in sorted({switch.module for switch in SWITCHES} - _awaited):
        _awaited.add(name)
        wrapt.register_post_import_hook(functools.partial(_switch_module, name), name)
    return switches


def disable() -> None:
    """Gives every library its own functions back. What has been traced keeps its ops."""
    global _is_enabled
    _is_enabled = False
    while _undo:
        _undo.popitem()[1]()
    _states.clear()


def _full_name(switch: Switch) -> str:
    return f"{switch.module}.{switch.name}"


def _switch_module(module_name: str, module: ModuleType) -> None:
    _awaited.discard(module_name)
    for switch in SWITCHES:
        name = _full_name(switch)
        if not _is_enabled or switch.module != module_name:
            continue
        _undo.pop(name, lambda: None)()  # The module may have been reloaded since.
        if reason := fit.misfit(switch, module):
            _states[name] = f"left: {reason}"
            _warn_once(name, reason)
            continue
        original = operator.attrgetter(switch.name)(module)
        switched = _switched(switch, original)
        _replace(switch, module, original, switched)
        _states[name] = SWITCHED
        _undo[name] = functools.partial(_replace, switch, module, switched, original)


def _replace(switch: Switch, module: ModuleType, old: Any, new: Any) -> None:
    """In a method's class, or in every module that holds the function under its own name."""
    class_name, _, name = switch.name.rpartition(".")
    owners = [getattr(module, class_name)] if class_name else [module, *sys.modules.values()]
    for owner in owners:
        # Any other way to look would make a lazy module import itself.
        if issubclass(type(owner), ModuleType):
            if (names := object.__getattribute__(owner, "__dict__")).get(name) is old:
                names[name] = new
        elif class_name and getattr(owner, name) is old:
            setattr(owner, name, new)


def _switched(switch: Switch, original: Callable[..., Any]) -> Callable[..., Any]:
    """The stand-in, backed by the original. A model may still hold this after `disable`."""
    takes_original = "original" in inspect.signature(switch.stand_in).parameters

    def switched(*args: Any, **kwargs: Any) -> Any:
        if not _is_enabled:
            return original(*args, **kwargs)
        if reason := _obstacle():
            _warn_once("the stock ops", reason)
            return original(*args, **kwargs)
        more = {"original": lambda: original(*args, **kwargs)} if takes_original else {}
        try:
            return switch.stand_in(*args, **kwargs, **more)
        except (TypeError, ValueError) as error:
            reason = str(error)
        result = original(*args, **kwargs)  # A wrong call gets the error that it always got.
        _warn_once(f"a call of {_full_name(switch)}", reason)
        return result

    stand_for(original, switched)
    return switched


def _obstacle() -> str | None:
    """Why a call made now would not reach the kernels, where the stock op may be the faster."""
    if not LIBRARY.serves_accelerators():
        return LIBRARY.gpu_problem or "this build has no kernels for the accelerator in sight"
    if not LIBRARY.xla and tracing_for_xla():
        return "this build's kernels cannot run under XLA"
    return None


def _warn_once(what: str, reason: str) -> None:
    if what not in _warned:
        _warned.add(what)
        message = f"tensorflow_roi_pooling.enable leaves {what} in place: {reason}"
        warnings.warn(message, FallbackWarning, stacklevel=3)
