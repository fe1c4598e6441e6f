"""`python -m tensorflow_op_kit`: configures and builds the op packages of a source tree."""

from __future__ import annotations

import argparse
import os
import platform
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from tensorflow_op_kit.abi import TensorFlowBuild
from tensorflow_op_kit.builder import Builder, default_jobs
from tensorflow_op_kit.ccache import Ccache
from tensorflow_op_kit.compilers import find_cxx
from tensorflow_op_kit.errors import BuildError
from tensorflow_op_kit.incremental import digest
from tensorflow_op_kit.package import OpPackage, find_packages
from tensorflow_op_kit.scaffold import write_project
from tensorflow_op_kit.settings import Settings, split_architectures


def _packages(names: Sequence[str]) -> list[OpPackage]:
    found = {package.name: package for package in find_packages(Path.cwd())}
    wanted = [name.rstrip("/") for name in names] or list(found)
    if not wanted or not set(wanted).issubset(found):
        raise BuildError(
            f"expected op packages (folders with cc/core) in {Path.cwd()}, which has "
            f"{list(found)}, got {wanted}"
        )
    return [found[name] for name in dict.fromkeys(wanted)]


def _configure(arguments: argparse.Namespace) -> None:
    architectures = split_architectures(" ".join(arguments.architectures))
    if architectures and arguments.cuda is False:
        raise BuildError(f"--no-cuda takes no GPU architectures, got {' '.join(architectures)}")
    cuda = True if architectures else arguments.cuda
    settings = Settings(cuda, architectures, for_this_machine=True)
    toolchain = settings.toolchain()
    try:
        build = TensorFlowBuild.installed_for(sys.executable)
        tensorflow = f"{build.version} ({build.directory})"
    except BuildError:
        tensorflow = "not installed for this Python; `make` installs it into .venv"
    settings.save(Path.cwd())
    print(f"Python:     {platform.python_version()} ({sys.executable})")
    print(f"TensorFlow: {tensorflow}")
    print(f"Compiler:   {toolchain.cxx.version}")
    print(f"CUDA:       {settings.describe_cuda(toolchain)}")


def _build(arguments: argparse.Namespace) -> None:
    packages = _packages(arguments.packages)
    toolchain = Settings.load(Path.cwd(), for_this_machine=True).announced_toolchain()
    root = arguments.output and arguments.output.resolve()
    # Each output has its own, under a name that is the same in every checkout.
    work = (
        Path.cwd() / "build" / (f"objects-{digest(os.path.relpath(root))}" if root else "objects")
    )
    pythons = [] if arguments.core_only else arguments.python or [sys.executable]
    tensorflows = [TensorFlowBuild.installed_for(python, notes=work) for python in pythons]
    builder = Builder(toolchain, work, default_jobs(), arguments.verbose, Ccache.find())
    builder.build(packages, tensorflows, root, add=arguments.add)


def _new(arguments: argparse.Namespace) -> None:
    write_project(arguments.name, arguments.directory)
    print(f"Wrote the project. Next: cd {shlex.quote(str(arguments.directory))} && make test")


def _flags(arguments: argparse.Namespace) -> None:
    (package,) = _packages([arguments.package])
    toolchain = Settings(cuda=False, debug=Settings.load(Path.cwd()).debug).toolchain()
    print(shlex.join(toolchain.core_flags(package)))


def _launcher(arguments: argparse.Namespace) -> None:
    ccache, cxx = Ccache.find(), find_cxx(arguments.compiler)
    print(
        shlex.join(ccache.for_compilers(cxx.version).wrap(cxx.command) if ccache else cxx.command)
    )


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m tensorflow_op_kit", description=__doc__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    configure = commands.add_parser("configure", help="show the tools found and save choices")
    configure.add_argument(
        "--cuda",
        action=argparse.BooleanOptionalAction,
        help="require CUDA, or build without it; by default it takes nvcc and a GPU",
    )
    configure.add_argument(
        "architectures",
        nargs="*",
        metavar="ARCH",
        help="such as sm_80 sm_90; by default the GPUs present, or with --cuda and none, PTX",
    )
    configure.set_defaults(run=_configure)

    build = commands.add_parser("build", help="build in place what has changed")
    build.add_argument("packages", nargs="*", metavar="PACKAGE", help="by default, all")
    build.add_argument("--core-only", action="store_true", help="needs no TensorFlow")
    build.add_argument(
        "--output", type=Path, metavar="DIR", help="write DIR/PACKAGE/lib, and not in place"
    )
    build.add_argument(
        "--add", action="store_true", help="keep the bindings that earlier builds left in DIR"
    )
    build.add_argument(
        "--python",
        action="append",
        help="build for the TensorFlow of this interpreter, and not of the running one; repeatable",
    )
    build.add_argument("-v", "--verbose", action="store_true", help="print each command")
    build.set_defaults(run=_build)

    new = commands.add_parser("new", help="write a standalone project for a new op")
    new.add_argument("name", help="the op's name, such as my_op")
    new.add_argument("directory", type=Path, help="where to write it: a new or empty directory")
    new.set_defaults(run=_new)

    flags = commands.add_parser("flags", help="print the C++ flags of a core, without CUDA")
    flags.add_argument("package", metavar="PACKAGE")
    flags.set_defaults(run=_flags)

    launcher = commands.add_parser("launcher", help="print what runs a compiler through ccache")
    launcher.add_argument("compiler")
    launcher.set_defaults(run=_launcher)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        arguments.run(arguments)
    except BuildError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
