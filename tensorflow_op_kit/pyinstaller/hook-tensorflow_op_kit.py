"""Collects the core and the binding of each op package that an application imports."""

import shutil
from pathlib import Path
from typing import Any

from PyInstaller import isolated
from PyInstaller.config import CONF
from PyInstaller.utils.hooks import collect_submodules

from tensorflow_op_kit.package import KIT_DIRECTORY, find_packages


@isolated.decorate
def _loaded_binding(directory: str) -> tuple[str | None, str]:
    """The file that importing the package loads, if any, and the key of this TensorFlow."""
    from tensorflow_op_kit import load_library
    from tensorflow_op_kit.abi import TensorFlowBuild

    return load_library(directory).path, TensorFlowBuild.running().key


def hook(api: Any) -> None:
    for package in find_packages(KIT_DIRECTORY.parent):
        if api.module_graph.find_node(package.name, create_nspkg=False) is None:
            continue
        # A package finds its lib/ from the path of one of its own source files.
        api.set_module_collection_mode(package.name, "py")
        # It may import some of its modules only on first use.
        api.add_imports(*collect_submodules(package.name, lambda name: "__main__" not in name))
        path, key = _loaded_binding(str(package.directory))
        if path is not None:
            # One from the user's cache becomes a bundled one, as the application has no sources.
            binding = Path(CONF["workpath"], package.binding_name(key))
            shutil.copy(path, binding)
            files = (package.core_path, binding)
            api.add_binaries([(str(file), f"{package.name}/lib") for file in files])
