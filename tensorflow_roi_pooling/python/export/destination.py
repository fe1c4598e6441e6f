"""Puts an export in place whole or not at all, and never on top of its own input."""

import contextlib
import filecmp
import os
import signal
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

from tensorflow_roi_pooling.python.export import saved_model
from tensorflow_roi_pooling.python.export.errors import ExportError


@contextlib.contextmanager
def staged(source: Path, target: Path, is_folder: bool, overwrite: bool) -> Iterator[Path]:
    """Yields a path to write to, which becomes `target` if the block finishes."""
    try:
        _check_apart(source, target)
    except RuntimeError as error:  # Before Python 3.13, `resolve` reports a loop of links so.
        raise OSError(error) from error
    _check_replaceable(source, target, is_folder, overwrite)
    target = target.resolve()
    # Beside the target, because only a rename within one file system is atomic.
    nearest = next(folder for folder in target.parents if folder.exists())
    with _unwinding_on_signals(), tempfile.TemporaryDirectory("", ".export-", nearest) as scratch:
        fresh, stale = Path(scratch, "fresh"), Path(scratch, "stale")
        yield fresh
        _check_replaceable(source, target, is_folder, overwrite)  # A conversion can take minutes.
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            if target.is_dir():
                target.rename(stale)
            fresh.replace(target)
        finally:
            if stale.exists() and not target.exists():
                stale.rename(target)


@contextlib.contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """Lets temporary folders go before a signal ends the process, unless it has a handler."""
    received: list[int] = []

    def unwind(number: int, _: object) -> None:
        received.append(number)
        if len(received) == 1:
            raise SystemExit(128 + number)

    fatal = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]
    is_main = threading.current_thread() is threading.main_thread()
    taken = [number for number in fatal if is_main and signal.getsignal(number) is signal.SIG_DFL]
    for number in taken:
        signal.signal(number, unwind)
    try:
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])


def _check_apart(source: Path, target: Path) -> None:
    written = target.resolve()
    # The model's files may be links to somewhere else.
    contents = saved_model.list_contents(source) if source.is_dir() else []
    for read in {path.resolve() for path in (source, *contents)}:
        if written.is_relative_to(read) or read.is_relative_to(written):
            raise ExportError(f"the output {target} overlaps the input {source}")


def _check_replaceable(source: Path, target: Path, is_folder: bool, overwrite: bool) -> None:
    if not os.path.lexists(target):
        return
    if not overwrite:
        raise ExportError(f"{target} exists. Pass --overwrite, or overwrite=True, to replace it")
    if not is_folder:
        if not target.is_file():
            raise ExportError(f"{target} is not a file, so it will not be replaced")
        return
    is_empty = target.is_dir() and not any(target.iterdir())
    if not (is_empty or saved_model.is_saved_model(target)):
        raise ExportError(f"{target} is not a SavedModel, so it will not be replaced")
    lost = {x for x in saved_model.list_strangers(target) if not _is_copy(target / x, source / x)}
    if outermost := sorted(str(name) for name in lost if name.parent not in lost):
        raise ExportError(
            f"{target} holds {', '.join(outermost)} beside its model, so it will not be replaced. "
            "Move them, or export to another folder"
        )


def _is_copy(path: Path, original: Path) -> bool:
    """An export copies all of its input's files, so those are not lost."""
    if path.is_dir():
        return original.is_dir()
    return path.is_file() and original.is_file() and filecmp.cmp(path, original, shallow=False)
