"""Builds the cores and the bindings of op packages."""

from __future__ import annotations

import collections
import concurrent.futures
import dataclasses
import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from tensorflow_op_kit.abi import TensorFlowBuild
from tensorflow_op_kit.ccache import Ccache
from tensorflow_op_kit.errors import BuildError, CudaError
from tensorflow_op_kit.incremental import Step, digest, locked, write_whole
from tensorflow_op_kit.package import OpPackage, is_cuda_source
from tensorflow_op_kit.toolchain import EXPORTS_SCRIPT, Toolchain

# The loader reads these two symbols to learn what a shared object was built with.
CORE_INFO_SYMBOL = "tf_op_kit_core_info"
XLA_SYMBOL = "tf_op_kit_binding_has_xla"
# It clears this flag of the core, before it loads the binding, to keep the kernels off the GPU.
SERVES_GPU_SYMBOL = "tf_op_kit_serves_gpu"
_EXPORT = 'extern "C" __attribute__((visibility("default")))'

# Parsing these is most of compiling a binding, so they can be precompiled for each TensorFlow.
_PRELUDE = (
    "tensorflow/core/framework/common_shape_fns.h",
    "tensorflow/core/framework/op.h",
    "tensorflow/core/framework/op_kernel.h",
)
_XLA_PRELUDE = ("tensorflow/compiler/tf2xla/xla_op_kernel.h",)
_TYPED_XLA_PRELUDE = (*_XLA_PRELUDE, "xla/ffi/api/ffi.h")

# If this fails, the fault is in the CUDA toolkit or its host compiler, and not in any kernel.
_CUDA_TRIAL = "#include <cuda_runtime.h>\n#include <functional>\n__global__ void Trial() {}\n"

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
    trial: Step | None = None  # Shows that the compiler works, before anything is compiled.


@dataclasses.dataclass(frozen=True)
class Builder:
    """Plans and runs builds, keeping objects under `work_directory`."""

    toolchain: Toolchain
    work_directory: Path
    jobs: int = 1
    verbose: bool = False
    ccache: Ccache | None = None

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
            self._compile_core(package, source, source.name)
            for source in [*sources, self._generate("core_info", ".cc", text)]
        ]
        objects = [step.output for step in compiles]
        command = toolchain.link_core(package, objects)
        archives = [Path(word) for word in command if word.endswith(".a") and Path(word).is_file()]
        link = self._link(package, command, [*objects, *archives], output)
        if not cuda:
            return Target(compiles, link)
        trial = self._generate("trial", ".cu.cc", _CUDA_TRIAL)
        return Target(compiles, link, self._compile_core(package, trial, "an empty CUDA kernel"))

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
        toolchain = self.toolchain.for_tensorflow(tensorflow)
        for_xla = _TYPED_XLA_PRELUDE if tensorflow.has_typed_xla else _XLA_PRELUDE
        headers = (*_PRELUDE, *(for_xla if xla else ()))
        prelude = self._prelude(toolchain, tensorflow, headers)
        includes = self._includes(tensorflow, package.included_headers.union(headers))
        command = toolchain.compile_binding(
            package, unit, tensorflow, includes, prelude=prelude.output.with_suffix(""), cuda=cuda
        )
        what = f"binding for TensorFlow {tensorflow.version}"
        step = self._compile(toolchain, package, what, command)
        step = dataclasses.replace(step, preparation=prelude)
        command = toolchain.link_binding(output.name, step.output, core, tensorflow, xla=xla)
        return Target([step], self._link(package, command, [step.output], output))

    def run(self, targets: Sequence[Target]) -> None:
        """Compiles in parallel, and links in order as the objects arrive."""
        for target in targets:
            if target.trial:
                target.trial.run(verbose=self.verbose)
        stale = [step for target in targets for step in target.compiles if not step.is_fresh()]
        stale = [step for step in stale if not step.restore()]
        running: dict[Step, concurrent.futures.Future[None]] = {}

        def start(step: Step) -> None:
            if step.preparation in running:
                running[step.preparation].result()
            step.run(verbose=self.verbose)

        pool = concurrent.futures.ThreadPoolExecutor(self.jobs)
        try:
            preparations = _worthwhile_preparations(stale)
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

    def _includes(self, tensorflow: TensorFlowBuild, headers: Iterable[str]) -> list[Path]:
        """The folders for `headers`, through a link: ccache gets one path in any environment."""
        link = self.work_directory / f"tf-{digest(tensorflow.version, tensorflow.key)}"
        link.unlink(missing_ok=True)
        link.symlink_to(tensorflow.include_directory)
        return [link / folder for folder in tensorflow.headers.search_path(headers)]

    def _prelude(
        self, toolchain: Toolchain, tensorflow: TensorFlowBuild, headers: Sequence[str]
    ) -> Step:
        # The comment gives each TensorFlow, compiler and kind of build a header of its own.
        setting = digest(toolchain.cxx.version, *toolchain.cxx.command[1:], str(toolchain.debug))
        comment = f"// {tensorflow.version} {tensorflow.key} {setting}\n"
        lines = [f'#include "{name}"\n' for name in headers]
        header = self._generate("prelude", ".h", "".join([comment, *lines]))
        return Step(
            f"precompile the headers of TensorFlow {tensorflow.version}",
            tuple(toolchain.precompile(header, tensorflow, self._includes(tensorflow, headers))),
            header.with_suffix(".h.gch"),
            header.with_suffix(".json"),
        )

    def _compile_core(self, package: OpPackage, source: Path, what: str) -> Step:
        toolchain = self.toolchain.for_package(package)
        step = self._compile(toolchain, package, what, toolchain.compile_core(package, source))
        return dataclasses.replace(step, failure=CudaError) if is_cuda_source(source) else step

    def _compile(
        self, toolchain: Toolchain, package: OpPackage, what: str, command: list[str]
    ) -> Step:
        # Named by its command and compilers, so that switching settings back costs nothing.
        versions = [tool.version for tool in (toolchain.cxx, toolchain.cuda) if tool]
        output = self._objects(package) / f"{digest(*command, *versions)}.o"
        label = f"{package.name}: compile {what}"
        ccache = self.ccache and self.ccache.for_compilers(*versions)
        return Step(label, tuple(command), output, output.with_suffix(".json"), ccache=ccache)

    def _link(
        self, package: OpPackage, command: list[str], inputs: list[Path], output: Path
    ) -> Step:
        record = self._objects(package) / f"{digest(str(output))}.json"
        label = f"{package.name}: link {output.name}"
        return Step(label, tuple(command), output, record, (*inputs, EXPORTS_SCRIPT))


def _worthwhile_preparations(steps: Sequence[Step]) -> list[Step]:
    """Precompiling costs two parses and a gigabyte, which one first compile never repays.

    It is done for several bindings, and for one that is being edited. A header that has been
    precompiled is kept fresh, as the compiler would use it.
    """
    uses: collections.Counter[Step] = collections.Counter()
    for step in steps:
        if step.preparation:
            uses[step.preparation] += 1 + step.output.exists()
    return [step for step, count in uses.items() if count > 1 or step.output.exists()]
