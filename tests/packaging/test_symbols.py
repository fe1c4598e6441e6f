"""What the shared objects offer to the process, and what they ask of the system."""

import re

import pytest

import tensorflow_time_two
import tensorflow_zero_out
from tensorflow_roi_pooling.python.library import LIBRARY

SYSTEM_LIBRARY = r"(lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+)|ld-linux[\w-]*)\.so\.\d+"


@pytest.fixture(
    params=[LIBRARY, tensorflow_time_two.LIBRARY, tensorflow_zero_out.LIBRARY],
    ids=lambda library: library.package.name,
)
def package(request):
    return request.param.package


def dynamic_section(path):
    """The symbols that a shared object defines, the libraries it needs, and where it looks."""
    from elftools.elf.elffile import ELFFile  # Here, so that a GPU host can do without it.

    with path.open("rb") as file:
        elf = ELFFile(file)
        symbols = elf.get_section_by_name(".dynsym").iter_symbols()
        defined = {
            symbol.name
            for symbol in symbols
            if symbol["st_shndx"] != "SHN_UNDEF" and symbol["st_info"]["bind"] != "STB_LOCAL"
        }
        tags = list(elf.get_section_by_name(".dynamic").iter_tags())
    needed = {tag.needed for tag in tags if hasattr(tag, "needed")}
    search = {
        getattr(tag, kind) for tag in tags for kind in ("rpath", "runpath") if hasattr(tag, kind)
    }
    return defined, {name for name in needed if not re.fullmatch(SYSTEM_LIBRARY, name)}, search


def declared_in(headers):
    text = " ".join(path.read_text() for path in headers)
    return set(re.findall(r"_EXPORT [^;(#]*?\b(tf_\w+)\(", text))


def test_a_core_exports_its_interface_and_needs_only_the_system(package):
    core = package.directory / "cc/core"
    interface = declared_in(path for path in core.rglob("*.h") if path.parent != core / "cuda")
    defined, needed, search = dynamic_section(package.core_path)
    assert interface
    for_cuda = {"tf_op_kit_cuda_launch_count", "tf_op_kit_serves_gpu"}
    for_cuda |= declared_in(core.glob("cuda/*.h"))
    assert defined - for_cuda == interface | {"tf_op_kit_core_info"}
    assert not needed
    assert search <= {"$ORIGIN"}


def test_a_binding_exports_at_most_its_xla_mark(package):
    paths = list(package.lib_directory.glob(package.binding_name("*")))
    assert paths
    for path in paths:
        defined, needed, search = dynamic_section(path)
        assert defined <= {"tf_op_kit_binding_has_xla"}, path
        assert needed - {"libtensorflow_cc.so.2"} == {
            package.core_name,
            "libtensorflow_framework.so.2",
        }
        assert search == {"$ORIGIN"}, path
