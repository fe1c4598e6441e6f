"""Whether a library's function is the one that a stand-in was written for."""

import ast
import inspect
import operator
import textwrap
from collections.abc import Callable
from types import ModuleType
from typing import Any

from tensorflow_roi_pooling.python.switch.table import Switch


def misfit(switch: Switch, module: ModuleType) -> str | None:
    """Why the function must be left as it is, if it must."""
    try:
        theirs, ours = map(_parameters, (operator.attrgetter(switch.name)(module), switch.stand_in))
        if theirs != ours:
            return f"it takes ({theirs}), and not ({ours})"
        for name, expected in switch.written_with.items():
            if changed := _marks(operator.attrgetter(name)(module)) ^ expected:
                return f"{name} has been edited: see {', '.join(sorted(map(str, changed)))}"
    except AttributeError:
        return "this release does not have it"
    except (OSError, SyntaxError, TypeError) as error:
        return f"it cannot be examined: {error}"
    return None


def _parameters(function: Callable[..., Any]) -> str:
    return ", ".join(
        str(parameter.replace(annotation=parameter.empty))
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "original"
    )


def _marks(function: Callable[..., Any]) -> set[float | str]:
    """The numbers in the source, and the upper-case attributes, which are settings."""
    nodes = list(ast.walk(ast.parse(textwrap.dedent(inspect.getsource(function)))))
    values = (node.value for node in nodes if isinstance(node, ast.Constant))
    names = (node.attr for node in nodes if isinstance(node, ast.Attribute))
    return {*(x for x in values if isinstance(x, int | float)), *filter(str.isupper, names)}
