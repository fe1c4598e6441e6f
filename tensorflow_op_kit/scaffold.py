"""Writes a standalone project for a new op: time_two under a new name, and a copy of this kit."""

from __future__ import annotations

import importlib.util
import io
import keyword
import re
import tokenize
from pathlib import Path

from tensorflow_op_kit.errors import BuildError
from tensorflow_op_kit.package import KIT_DIRECTORY

_TEMPLATE = "time_two"
_TEMPLATE_PACKAGE = KIT_DIRECTORY.parent / f"tensorflow_{_TEMPLATE}"
_PROJECT_FILES = KIT_DIRECTORY / "project"  # Each has ".in" after its name.
_SOURCE_SUFFIXES = {".py", ".typed", ".cc", ".h", ".lds"}
# tensorflow_NAME would hide one of the packages that this kit is installed with.
_TAKEN_NAMES = {"op", "op_kit", "roi_pooling", "time_two", "zero_out"}
# Or it would hide one of TensorFlow's companions, or take the name of one of its distributions.
_COMPANIONS = """
    aarch64 addons cloud compression core cpu cpu_aws data_validation datasets decision_forests
    directml directml_plugin docs estimator examples federated gan gcs_config gnn gpu graphics hub
    intel io io_gcs_filesystem lattice macos metadata metal model_analysis model_optimization
    model_remediation models privacy probability quantum ranking recommenders recommenders_addons
    rocm serving serving_api similarity text transform
"""


def write_project(name: str, directory: Path) -> None:
    """Writes the project of the op `name` into `directory`, which must be new or empty.

    Its copy of the kit is renamed too, so that any number of such projects can be installed
    together, and none depends on another.
    """
    files = _template_files()
    _check_name(name, files)
    try:
        if directory.exists() and any(directory.iterdir()):
            raise BuildError(f"expected a new or empty directory, but {directory} has files in it")
        for relative, text in files.items():
            path = directory / _rename(relative, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            is_kit = relative.startswith(f"{KIT_DIRECTORY.name}/")
            path.write_text(_rename_kit(text, name) if is_kit else _rename(text, name))
            if text.startswith("#!"):
                path.chmod(0o755)
    except OSError as error:
        raise BuildError(f"cannot write the project to {directory}: {error.strerror}") from error


def _template_files() -> dict[str, str]:
    """The text of each file, by its path in the project."""
    if not _PROJECT_FILES.is_dir():
        raise BuildError("this copy of the kit has no template. Use that of tensorflow-roi-pooling")
    files = {
        path.relative_to(folder.parent).as_posix(): path.read_text()
        for folder in (_TEMPLATE_PACKAGE, KIT_DIRECTORY)
        for path in sorted(folder.rglob("*"))
        if path.suffix in _SOURCE_SUFFIXES
    }
    for path in sorted(_PROJECT_FILES.rglob("*.in")):
        relative = path.relative_to(_PROJECT_FILES).with_suffix("").as_posix()
        files[relative.replace("gitignore", ".gitignore")] = path.read_text()
    return files


def _check_name(name: str, files: dict[str, str]) -> None:
    if not re.fullmatch(r"[a-z][a-z0-9]*(_[a-z0-9]+)*", name):
        raise BuildError(f"expected a name in lower_snake_case, such as my_op, got {name!r}")
    in_use = {
        token.string
        for relative, text in files.items()
        if relative.endswith(".py") and not relative.startswith(KIT_DIRECTORY.name)
        for token in tokenize.generate_tokens(io.StringIO(text).readline)
    }
    if keyword.iskeyword(name) or name in _TAKEN_NAMES or name in in_use:
        raise BuildError(f"the name {name!r} already means something in the project. Take another")
    if name in _COMPANIONS.split() or importlib.util.find_spec(f"tensorflow_{name}"):
        raise BuildError(
            f"the name {name!r} would hide tensorflow_{name}, another package. Take another"
        )


def _rename_kit(text: str, name: str) -> str:
    return text.replace(KIT_DIRECTORY.name, f"tensorflow_{name}_kit")


def _rename(text: str, name: str) -> str:
    def spellings(word: str) -> list[str]:
        camel_case = "".join(part.capitalize() for part in word.split("_"))
        return [word, word.upper(), word.replace("_", "-"), camel_case]

    # One pass, as the new name may itself contain the old.
    new = dict(zip(spellings(_TEMPLATE), spellings(name), strict=True))
    new[KIT_DIRECTORY.name] = _rename_kit(KIT_DIRECTORY.name, name)
    return re.sub("|".join(new), lambda match: new[match.group()], text)
