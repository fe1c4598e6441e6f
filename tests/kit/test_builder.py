"""Builds a tiny package with the real compiler."""

import ctypes
import dataclasses
import json
import subprocess

import pytest

from tensorflow_op_kit import BuildError
from tensorflow_op_kit.builder import Builder, can_build_xla, default_jobs
from tensorflow_op_kit.ccache import Ccache
from tensorflow_op_kit.compilers import Cuda, find_cxx
from tensorflow_op_kit.incremental import Step
from tensorflow_op_kit.toolchain import Toolchain
from tests.kit import stand_ins


@dataclasses.dataclass
class Project:
    root: object
    capsys: object
    ccache: object = None

    def __post_init__(self):
        self.package = stand_ins.package(self.root)
        self.tensorflow = stand_ins.tensorflow(self.root / "tensorflow")
        self.core = self.package.directory / "cc/core"

    def build(self, output=None, add=False, **options):
        """Returns what was done, such as "compile answer.cc"."""
        toolchain = Toolchain(find_cxx(), **options)
        builder = Builder(toolchain, self.root / "objects", jobs=2, ccache=self.ccache)
        self.outputs = builder.build([self.package], [self.tensorflow], output, add=add)
        return [line.removeprefix("tiny: ") for line in self.capsys.readouterr().err.splitlines()]

    def answer(self):
        """In a new process, as this one would keep the first core of that name that it loaded."""
        flags = [f"-L{self.tensorflow.directory}", f"-Wl,-rpath,{self.tensorflow.directory}"]
        main = 'extern "C" int binding_answer(); int main() { return binding_answer(); }'
        binding, program = self.outputs[-1], self.root / "program"
        command = ["g++", "-xc++", "-", "-xnone", binding, f"-Wl,-rpath,{binding.parent}", *flags]
        command += ["-Wl,--no-as-needed", "-l:libtensorflow_framework.so.2", "-o", program]
        subprocess.run(command, input=main, text=True, check=True)
        return subprocess.run([program]).returncode


@pytest.fixture
def project(tmp_path, capsys):
    return Project(tmp_path / "a folder with spaces", capsys)


def test_only_what_changed_is_rebuilt(project):
    assert "compile binding for TensorFlow 2.19.0" in project.build()
    assert project.answer() == 42
    assert project.build() == []
    (project.core / "answer.h").write_text("constexpr int kAnswer = 43;\n")
    assert project.build() == ["compile answer.cc", "link libtiny_core.so"]
    assert project.answer() == 43


def test_a_step_that_names_an_absent_header_succeeds_and_is_not_fresh(tmp_path):
    script = f'echo "o: {tmp_path}/absent.h" > "$2"; echo object > "$4"'  # After -MD, as $0.
    step = Step("compile", ("sh", "-c", script), tmp_path / "a.o", tmp_path / "a.json")
    step.run()
    assert step.output.read_text() == "object\n"
    assert not step.is_fresh()


@pytest.mark.skipif(not Ccache.find(), reason="needs ccache")
def test_another_checkout_compiles_only_what_differs(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("CCACHE_DIR", str(tmp_path / "ccache"))
    # ccache stores nothing that was made from files as new as these.
    monkeypatch.setenv("CCACHE_SLOPPINESS", "include_file_ctime,include_file_mtime")
    first, second = (Project(tmp_path / name, capsys, Ccache.find()) for name in ("one", "two"))
    monkeypatch.chdir(first.root)
    first.build()
    monkeypatch.chdir(second.root)
    (second.core / "answer.h").write_text("constexpr int kAnswer = 43;\n")
    steps = [step for step in second.build() if "compile" in step]
    assert "compile binding for TensorFlow 2.19.0: from ccache" in steps
    assert [step for step in steps if "from ccache" not in step] == ["compile answer.cc"]
    assert second.answer() == 43
    (second.core / "answer.h").write_text("constexpr int kAnswer = 42;\n")
    assert "compile answer.cc: from ccache" in second.build()
    (second.core / "answer.h").write_text("constexpr int kAnswer = 44;\n")
    second.build()
    assert second.answer() == 44


def test_headers_are_precompiled_once_a_binding_is_being_edited(project):
    precompile = "precompile the headers of TensorFlow 2.19.0"
    assert precompile not in project.build()
    source = project.package.directory / "cc/ops/ops.cc"
    source.write_text(source.read_text().replace("return answer()", "return answer() + 1"))
    assert precompile in project.build()
    assert project.answer() == 43


def test_a_damaged_output_is_made_again(project):
    project.build()
    project.outputs[0].write_bytes(b"damaged")
    assert project.build() == ["link libtiny_core.so"]
    assert project.answer() == 42


def test_a_debug_build_loads_and_switching_back_compiles_nothing(project):
    project.build()
    assert b".debug_info" not in project.outputs[0].read_bytes()
    project.build(debug=True)
    assert all(b".debug_info" in path.read_bytes() for path in project.outputs)
    assert project.answer() == 42
    assert not [step for step in project.build() if "compile" in step]


def test_an_error_shows_the_compilers_message_and_keeps_the_old_library(project):
    project.build()
    (project.core / "other.cc").write_text("#error a mistake\n")
    with pytest.raises(BuildError, match=r"(?s)compile other.cc failed.*a mistake"):
        project.build()
    assert project.answer() == 42


def test_a_package_without_cuda_sources_is_cpu_only(project):
    project.build(cuda=Cuda("no-such-nvcc", "12.9", ("sm_90",)))
    describe = ctypes.CDLL(str(project.outputs[0])).tf_op_kit_core_info
    describe.restype = ctypes.c_char_p
    assert json.loads(describe()) == {"cuda": None, "architectures": []}


def test_an_output_directory_loses_the_bindings_of_earlier_builds(project):
    stale = stand_ins.write(project.root / "stage/tiny/lib/libtiny-tf2.1-old.so", "")
    project.build(project.root / "stage", add=True)
    assert stale.exists()
    project.build(project.root / "stage")
    assert set(stale.parent.iterdir()) == set(project.outputs)
    assert not project.package.lib_directory.exists()


@pytest.mark.parametrize(("header", "has_xla"), [("op.h", True), ("xla.h", False)])
def test_only_derived_xla_code_is_built_for_the_older_interface(project, header, has_xla):
    for name in (
        "xla/service/custom_call_status_internal.h",
        "external/hh/highwayhash/sip_hash.h",
    ):
        stand_ins.write(project.tensorflow.include_directory / name, "")
    source = f'#include "tensorflow_op_kit/cc/{header}"\n'
    stand_ins.write(project.package.directory / "cc/xla/xla.cc", source)
    assert can_build_xla(project.package, project.tensorflow) == has_xla


def test_an_outside_library_is_linked_in_and_hidden(project):
    outside = project.root / "outside"
    stand_ins.write(outside / "outside.h", 'extern "C" int outside();\n')
    stand_ins.write(outside / "outside.c", "int outside() { return 7; }\n")
    subprocess.run(
        "gcc -fPIC -c outside.c && ar rc liboutside.a outside.o", shell=True, cwd=outside
    )
    flags = {"compile_flags": ["-I{root}/outside"], "link_flags": ["{root}/outside/liboutside.a"]}
    (project.core / "flags.json").write_text(json.dumps(flags))
    (project.core / "answer.h").write_text('#include "outside.h"\n#define kAnswer outside()\n')
    project.build()
    assert project.answer() == 7
    assert not hasattr(ctypes.CDLL(str(project.outputs[0])), "outside")


@pytest.mark.parametrize("text", ["{", "[]", '{"flags": []}', '{"compile_flags": "-O1"}'])
def test_bad_flags_are_refused(project, text):
    (project.core / "flags.json").write_text(text)
    with pytest.raises(BuildError, match=r"flags\.json must hold lists of strings"):
        project.build()


@pytest.mark.parametrize("text", ["0", "-1", "many"])
def test_a_bad_job_count_is_refused(monkeypatch, text):
    monkeypatch.setenv("JOBS", text)
    with pytest.raises(BuildError, match=f"JOBS must be a positive number, got '{text}'"):
        default_jobs()
