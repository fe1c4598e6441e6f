"""Stand-ins for what is slow or absent: TensorFlow's headers, compilers and NVIDIA's driver."""

import ctypes
import subprocess
from pathlib import Path

from tensorflow_op_kit import driver
from tensorflow_op_kit.abi import TensorFlowBuild
from tensorflow_op_kit.package import OpPackage

FLAGS = ("-D_GLIBCXX_USE_CXX11_ABI=1", "--std=c++17")


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    if text.startswith("#!"):
        path.chmod(0o755)
    return path


def shared_object(path, source):
    command = ["g++", "-shared", "-fPIC", "-xc++", "-", f"-Wl,-soname,{path.name}", "-o", path]
    subprocess.run(command, input=source, text=True, check=True)
    return path


def tensorflow(directory, version="2.19.0", abseil="lts_20230802", header=""):
    """A TensorFlow with empty headers, which a real compiler gets through at once."""
    for name in ("common_shape_fns", "op", "op_kernel"):
        write(directory / f"include/tensorflow/core/framework/{name}.h", header)
    source = f"namespace absl {{ inline namespace {abseil} {{ void Call() {{}} }} }}"
    shared_object(directory / "libtensorflow_framework.so.2", source)
    return TensorFlowBuild(version, directory, FLAGS)


def package(root):
    """An op package whose binding's `binding_answer` returns the number in answer.h."""
    directory = root / "tiny"
    export = 'extern "C" __attribute__((visibility("default")))'
    write(directory / "cc/core/answer.h", "constexpr int kAnswer = 42;\n")
    write(
        directory / "cc/core/answer.cc",
        f'#include "tiny/cc/core/answer.h"\n{export} int answer() {{ return kAnswer; }}\n',
    )
    write(directory / "cc/core/other.cc", "int Hidden() { return 1; }\n")
    write(
        directory / "cc/ops/ops.cc",
        f'extern "C" int answer();\n{export} int binding_answer() {{ return answer(); }}\n',
    )
    return OpPackage(directory)


def watched_compiler(directory, before=":"):
    """g++ behind a script that logs each compile and first runs the shell command `before`."""
    script = f"""#!/bin/sh
case " $* " in *" -c "*) echo compile >> "{directory}/compiles"; {before};; esac
exec g++ "$@"
"""
    return str(write(directory / "watched-g++", script))


def compiles(directory):
    log = Path(directory, "compiles")
    return len(log.read_text().splitlines()) if log.exists() else 0


def nvcc(directory, version="12.9", architectures="50 60 80 90 120"):
    """Answers the questions that configuring asks of nvcc, and compiles nothing."""
    script = f"""#!/bin/sh
case $1 in
  --version) echo "Cuda compilation tools, release {version}, V{version}.86";;
  --list-gpu-arch) printf 'compute_%s\\n' {architectures};;
  --dryrun) echo '"-L{directory}"' >&2;;
  *) echo "unsupported GNU version"; exit 1;;
esac
"""
    return str(write(directory / "nvcc", script))


def install_driver(monkeypatch, directory, version):
    """Gives the kit a driver for CUDA `version`, such as 12040, with one sm_86 GPU.

    Returns a flag that says whether CUDA has been initialised.
    """
    source = f"""
        #include <cstdlib>
        #include <cstring>
        extern "C" {{
        int initialised = 0;
        int cuInit(int) {{ initialised = 1; return 0; }}
        int cuDriverGetVersion(int* version) {{ *version = {version}; return 0; }}
        int cuDeviceGetCount(int* count) {{
          const char* visible = getenv("CUDA_VISIBLE_DEVICES");
          *count = !visible || *visible;
          return 0;
        }}
        int cuDeviceGet(int* device, int ordinal) {{ *device = ordinal; return 0; }}
        int cuDeviceGetName(char* name, int, int) {{ strcpy(name, "Test GPU"); return 0; }}
        int cuDeviceGetAttribute(int* value, int which, int) {{
          *value = which == 75 ? 8 : 6;
          return 0;
        }}
        int nvmlInit_v2() {{ return 0; }}
        int nvmlShutdown() {{ return 0; }}
        int nvmlDeviceGetCount_v2(unsigned* count) {{ *count = 1; return 0; }}
        int nvmlDeviceGetHandleByIndex_v2(unsigned, void**) {{ return 0; }}
        int nvmlDeviceGetName(void*, char* name, unsigned) {{ return cuDeviceGetName(name, 0, 0); }}
        int nvmlDeviceGetCudaComputeCapability(void*, int* major, int* minor) {{
          *major = 8, *minor = 6;
          return 0;
        }}
        }}"""
    library = ctypes.CDLL(str(shared_object(directory / "libdriver.so", source)))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(driver, "_library", lambda: library)
    monkeypatch.setattr(driver, "_management_library", lambda: library)
    return ctypes.c_int.in_dll(library, "initialised")
