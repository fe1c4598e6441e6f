"""Our CUDA kernels, through the core's C interface."""

import dataclasses

from benchmarks import core, kernels
from benchmarks.case import Case, Runner
from benchmarks.cuda import Buffer

_CUDA = core.load().library.tf_roi_cuda_version()
if not _CUDA:
    raise ImportError("the core was built without CUDA")
VERSION = f"CUDA {_CUDA // 1000}.{_CUDA % 1000 // 10}"


@dataclasses.dataclass
class _Tensors:
    boxes: Buffer
    maps: list[Buffer]
    upstream: Buffer
    output: Buffer
    gradients: list[Buffer]
    winners: Buffer | None


def prepare(case: Case, device: str, threads: int) -> Runner | None:
    if case.workload.channels_first:
        return None
    tensors = _Tensors(
        boxes=Buffer.of(case.boxes),
        maps=[Buffer.of(values) for values in case.maps],
        upstream=Buffer.of(case.upstream),
        output=Buffer(case.upstream.nbytes),
        gradients=[Buffer(values.nbytes) for values in case.maps],
        winners=Buffer(4 * case.upstream.size) if case.workload.is_maximum else None,
    )
    inference = core.describe(case.workload, core.Pass.FORWARD, trains=False)
    training = core.describe(case.workload, core.Pass.FORWARD)
    gradient = core.describe(case.workload, core.Pass.BACKWARD)
    workspace = Buffer(core.load().workspace_bytes(gradient))

    def run(problem: core.Problem, **addresses: object) -> None:
        gpu = core.Device(is_cuda=True, workspace=workspace.address, workspace_bytes=workspace.size)
        with kernels.steered(skipped=case.workload.without):
            core.load().run(problem, core.Boxes(tensors.boxes.address), gpu, **addresses)

    winners = tensors.winners.address if tensors.winners else None

    def forward(saves: bool = case.workload.saves_argmax) -> None:
        run(
            training if saves else inference,
            maps=tuple(each.address for each in tensors.maps),
            output=tensors.output.address,
            output_winners=winners if saves else None,
        )

    def backward() -> None:
        if winners:
            forward(saves=True)
        gradients = tuple(each.address for each in tensors.gradients)
        run(gradient, grad_output=tensors.upstream.address, winners=winners, grad_maps=gradients)

    return Runner(
        forward,
        lambda: [tensors.output.read(case.upstream)],
        backward,
        lambda: list(map(Buffer.read, tensors.gradients, case.maps)),
        backward_includes_forward=case.workload.is_maximum,
        scratch_bytes=workspace.size,
    )
