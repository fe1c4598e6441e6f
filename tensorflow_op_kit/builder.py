"""Builds the cores and the bindings of op packages."""

from __future__ import annotations

import concurrent.futures
import dataclasses
import json
import os
from collections.abc import Sequence
from pathlib import Path

from tensorflow_op_kit.abi import TensorFlowBuild
from tensorflow_op_kit.errors import BuildError
from tensorflow_op_kit.incremental import Step, digest, locked, write_whole
from tensorflow_op_kit.package import OpPackage
from tensorflow_op_kit.toolchain import EXPORTS_SCRIPT, Toolchain

# The loader reads these two symbols to learn what a shared object was built with.
CORE_INFO_SYMBOL = "tf_op_kit_core_info"
XLA_SYMBOL = "tf_op_kit_binding_has_xla"
# It clears this flag of the core, before it loads the binding, to keep the kernels off the GPU.
SERVES_GPU_SYMBOL = "tf_op_kit_serves_gpu"
_EXPORT = 'extern "C" __attribute__((visibility("default")))'

# Parsing these is nine tenths of compiling a binding, so a build does it once for each TensorFlow.
_PRELUDE = (
    "tensorflow/core/framework/common_shape_fns.h",
    "tensorflow/core/framework/op.h",
    "tensorflow/core/framework/op_kernel.h",
)
_XLA_PRELUDE = ("tensorflow/compiler/tf2xla/xla_op_kernel.h",)
_TYPED_XLA_PRELUDE = (*_XLA_PRELUDE, "xla/ffi/api/ffi.h")

_BYTES_PER_JOB = 3 << 30  # About what the compiler needs for TensorFlow's headers.


def default_jobs() -> int:
    """$JOBS, else as many compilers as there are cores and memory for."""
    if chosen := os.environ.get("JOBS"):
        if not chosen.isdecimal() or int(chosen) < 1:
            raise BuildError(f"JOBS must be a positive number, got {chosen!r}")
        return int(chosen)
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return max(1, min(len(os.sched_getaffinity(0)), memory // _BYTES_PER_JOB))


def can_build_xla(package: OpPackage, tensorflow: TensorFlowBuild) -> bool:
    """Whether the package's binding for this TensorFlow gets XLA kernels."""
    has_interface = tensorflow.has_typed_xla or not package.needs_typed_xla
    return package.has_xla_sources and tensorflow.has_xla_headers and has_interface


@dataclasses.dataclass(frozen=True)
class Target:
    """One shared object. Its compile steps need nothing else to have been built."""

    compiles: Sequence[Step]
    link: Step


@dataclasses.dataclass(frozen=True)
class Builder:
    """Plans and runs builds, keeping objects under `work_directory`."""

    toolchain: Toolchain
    work_directory: Path
    jobs: int = 1
    verbose: bool = False
    precompile: bool = True  # Worth about a gigabyte of disk only if more builds will follow.

    def build(
        self,
        packages: Sequence[OpPackage],
        tensorflows: Sequence[TensorFlowBuild],
        root: Path | None = None,
        *,
        add: bool = False,
    ) -> list[Path]:
        """Builds each package's core, and its binding for each TensorFlow. Returns their paths.

        They are written in place or, given a `root`, to the same paths under it. There they
        replace the bindings of earlier builds, which a wheel must not pick up, unless `add`.
        """
        targets = []
        with locked(self.work_directory / "lock", "Waiting for another build"):
            for package in packages:
                core = package.under(root).core_path
                targets.append(self.core(package, core))
                cuda = self.toolchain.for_package(package).cuda is not None
                for tensorflow in tensorflows:
                    output = core.with_name(package.binding_name(tensorflow.key))
                    xla = can_build_xla(package, tensorflow)
                    targets.append(
                        self.binding(package, tensorflow, core, output, cuda=cuda, xla=xla)
                    )
            self.run(targets)
        outputs = [target.link.output for target in targets]
        if root and tensorflows and not add:
            for folder in {output.parent for output in outputs}:
                for leftover in set(folder.iterdir()).difference(outputs):
                    leftover.unlink()
        return outputs

    def core(self, package: OpPackage, output: Path) -> Target:
        toolchain = self.toolchain.for_package(package)
        cuda = toolchain.cuda
        info = {"cuda": cuda and cuda.version, "architectures": cuda.architectures if cuda else []}
        text = f'{_EXPORT} const char* {CORE_INFO_SYMBOL}() {{ return R"({json.dumps(info)})"; }}\n'
        if cuda:
            text += f"{_EXPORT} bool {SERVES_GPU_SYMBOL};\nbool {SERVES_GPU_SYMBOL} = true;\n"
        sources = package.core_sources(cuda=cuda is not None)
        compiles = [
            self._compile(package, source.name, toolchain.compile_core(package, source))
            for source in [*sources, self._generate("core_info", ".cc", text)]
        ]
        objects = [step.output for step in compiles]
        command = toolchain.link_core(package, objects)
        archives = [Path(word) for word in command if word.endswith(".a") and Path(word).is_file()]
        return Target(compiles, self._link(package, command, [*objects, *archives], output))

    def binding(
        self,
        package: OpPackage,
        tensorflow: TensorFlowBuild,
        core: Path,
        output: Path,
        *,
        cuda: bool,
        xla: bool,
    ) -> Target:
        """Plans a binding as one translation unit: parsing TensorFlow's headers is most of it."""
        if not tensorflow.has_headers:
            raise BuildError(
                f"TensorFlow's headers are missing from {tensorflow.include_directory}. "
                "Reinstall TensorFlow"
            )
        xla = xla and package.has_xla_sources
        sources = package.binding_sources(xla=xla)
        lines = [f'#include "{path.relative_to(package.directory.parent)}"' for path in sources]
        if xla:
            lines[:0] = [
                "#define TF_OP_KIT_XLA 1",
                f"#define TF_OP_KIT_TYPED_XLA {int(tensorflow.has_typed_xla)}",
                f"{_EXPORT} void {XLA_SYMBOL}() {{}}",
            ]
        unit = self._generate("binding", ".cc", "\n".join([*lines, ""]))
        prelude = self._prelude(tensorflow, xla=xla)
        command = self.toolchain.compile_binding(
            package, unit, tensorflow, prelude=prelude.output.with_suffix(""), cuda=cuda
        )
        step = self._compile(package, f"binding for TensorFlow {tensorflow.version}", command)
        step = dataclasses.replace(step, preparation=prelude if self.precompile else None)
        command = self.toolchain.link_binding(output.name, step.output, core, tensorflow, xla=xla)
        return Target([step], self._link(package, command, [step.output], output))

    def run(self, targets: Sequence[Target]) -> None:
        """Compiles in parallel, and links in order as the objects arrive."""
        stale = [step for target in targets for step in target.compiles if not step.is_fresh()]
        preparations = dict.fromkeys(step.preparation for step in stale if step.preparation)
        running: dict[Step, concurrent.futures.Future[None]] = {}

        def start(step: Step) -> None:
            if step.preparation:
                running[step.preparation].result()
            step.run(verbose=self.verbose)

        pool = concurrent.futures.ThreadPoolExecutor(self.jobs)
        try:
            for step in [*preparations, *sorted(stale, key=lambda step: bool(step.preparation))]:
                running[step] = pool.submit(start, step)
            for target in targets:
                for step in target.compiles:
                    if step in running:
                        running[step].result()
                target.link.run(verbose=self.verbose)
        finally:
            pool.shutdown(cancel_futures=True)

    def _objects(self, package: OpPackage) -> Path:
        return self.work_directory / package.name

    def _generate(self, stem: str, suffix: str, text: str) -> Path:
        path = self.work_directory / f"{stem}-{digest(text)}{suffix}"
        if not path.exists() or path.read_text() != text:
            write_whole(path, text)
        return path

    def _prelude(self, tensorflow: TensorFlowBuild, *, xla: bool) -> Step:
        # The comment gives each TensorFlow, compiler and set of flags a header of its own.
        setting = digest(self.toolchain.cxx.version, *self.toolchain.precompile(Path(), tensorflow))
        for_xla = _TYPED_XLA_PRELUDE if tensorflow.has_typed_xla else _XLA_PRELUDE
        lines = [f'#include "{name}"\n' for name in (*_PRELUDE, *(for_xla if xla else ()))]
        comment = f"// {tensorflow.version} {tensorflow.key} {setting}\n"
        header = self._generate("prelude", ".h", "".join([comment, *lines]))
        return Step(
            f"precompile the headers of TensorFlow {tensorflow.version}",
            tuple(self.toolchain.precompile(header, tensorflow)),
            header.with_suffix(".h.gch"),
            header.with_suffix(".json"),
        )

    def _compile(self, package: OpPackage, what: str, command: list[str]) -> Step:
        # Named by its command and compilers, so that switching settings back costs nothing.
        cuda = self.toolchain.for_package(package).cuda
        versions = (self.toolchain.cxx.version, cuda.version if cuda else "")
        output = self._objects(package) / f"{digest(*command, *versions)}.o"
        label = f"{package.name}: compile {what}"
        return Step(label, tuple(command), output, output.with_suffix(".json"))

    def _link(
        self, package: OpPackage, command: list[str], inputs: list[Path], output: Path
    ) -> Step:
        record = self._objects(package) / f"{digest(str(output))}.json"
        label = f"{package.name}: link {output.name}"
        return Step(label, tuple(command), output, record, (*inputs, EXPORTS_SCRIPT))
