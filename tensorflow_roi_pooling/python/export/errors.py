"""The export's exceptions, and their common wordings."""

import contextlib
import re
from collections.abc import Iterator, Sequence

from tensorflow.compat.v1 import NodeDef

_LONGEST_CAUSE = 2000


class ExportError(Exception):
    """A model could not be exported. Nothing was written or changed."""


class ConversionError(ExportError):
    """A converter or its runtime could not take the model, which `remedies` may be able to cure."""


def refusal(node: NodeDef, reason: str, kind: type[ExportError] = ExportError) -> ExportError:
    return kind(f"cannot export the op {node.op} (node {node.name!r}): {reason}")


def refuse_later_release(unknown: Sequence[str]) -> None:
    """Raises ValueError if a node has anything that this release does not know."""
    if unknown:
        raise ValueError(f"its {unknown[0]} needs a later release of tensorflow_roi_pooling")


@contextlib.contextmanager
def blaming(what: str) -> Iterator[None]:
    """Words the errors of TensorFlow and other libraries, which have no common class."""
    try:
        yield
    except ExportError:
        raise
    except Exception as error:
        raise ExportError(f"{what}: {str(error)[:_LONGEST_CAUSE]}") from error


@contextlib.contextmanager
def converting(what: str, missing_op: str = "", lack: str = "") -> Iterator[None]:
    """Words the errors of a converter, or of the runtime that is given its result.

    `missing_op` is a pattern that finds, in such an error, the ops of which `lack` is true.
    """
    try:
        yield
    except ExportError:
        raise
    except Exception as error:
        if ops := missing_op and sorted(set(re.findall(missing_op, str(error)))):
            raise ConversionError(f"cannot export the op {', '.join(ops)}: {lack}") from error
        raise ConversionError(f"{what}: {str(error)[:_LONGEST_CAUSE]}") from error
