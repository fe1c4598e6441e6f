"""The export's one exception, and its common wordings."""

import contextlib
import re
from collections.abc import Iterator, Sequence

from tensorflow.compat.v1 import NodeDef


class ExportError(Exception):
    """A model could not be exported. Nothing was written or changed."""


def refusal(node: NodeDef, reason: str) -> ExportError:
    return ExportError(f"cannot export the op {node.op} (node {node.name!r}): {reason}")


def refuse_later_release(unknown: Sequence[str]) -> None:
    """Raises ValueError if a node has anything that this release does not know."""
    if unknown:
        raise ValueError(f"its {unknown[0]} needs a later release of tensorflow_roi_pooling")


@contextlib.contextmanager
def blaming(what: str, missing_op: str = "", lack: str = "") -> Iterator[None]:
    """Words the errors of a converter or a runtime, which have no common class.

    `missing_op` is a pattern that finds, in such an error, the ops of which `lack` is true.
    """
    try:
        yield
    except ExportError:
        raise
    except Exception as error:
        if not (ops := missing_op and sorted(set(re.findall(missing_op, str(error))))):
            raise ExportError(f"{what}: {str(error)[:2000]}") from error
        if "BroadcastGradientArgs" in ops:
            lack += (
                ". Gradients need it where sizes are unknown: fix them all in the input_signature"
            )
        raise ExportError(f"cannot export the op {', '.join(ops)}: {lack}") from error
