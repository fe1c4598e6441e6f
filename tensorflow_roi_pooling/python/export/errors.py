"""The export's one exception."""

import contextlib
from collections.abc import Iterator


class ExportError(Exception):
    """A model could not be exported. Nothing was written or changed."""


@contextlib.contextmanager
def blaming(what: str) -> Iterator[None]:
    """Words the errors of a converter or a runtime, which have no common class."""
    try:
        yield
    except ExportError:
        raise
    except Exception as error:
        raise ExportError(f"{what}: {str(error)[:2000]}") from error
