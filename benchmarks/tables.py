"""Turns a run's report into Markdown tables. A ratio over 1 is in our favour, but for the floor."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from benchmarks import workloads

NAMES = {
    "our_kernels": "our kernels",
    "our_ops": "our ops",
    "torchvision_ops": "torchvision",
    "openvino_ops": "OpenVINO",
    "onnxruntime_ops": "ONNX Runtime",
    "model_garden": "Model Garden",
    "crop_and_resize": "crop_and_resize",
    "each_level": "a call for each level",
}
_PASSES = ("forward", "backward")

# Forward and backward, each of which may be missing.
Pair = Sequence[float | None]


def _divide(above: Pair, below: Pair) -> Pair:
    return [a / b if a and b else None for a, b in zip(above, below, strict=True)]


def show(pair: Pair, scale: float = 1) -> str:
    def number(value: float | None) -> str:
        if value is None:
            return "-"
        value *= scale
        return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f}"

    return " / ".join(map(number, pair)) if any(pair) else "-"


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    measured = [row for row in rows if row[1] != "-"]
    lines = [f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *measured)]
    return f"### {title}\n\n" + "\n".join(lines) if measured else ""


class Tables:
    def __init__(self, report: dict[str, Any]) -> None:
        self._report = report

    def times(self, contender: str, workload: str, device: str = "gpu", threads: int = 0) -> Pair:
        key = (contender, workload, device, threads or self._report["threads"])
        for record in self._report["records"]:
            if key == tuple(record[k] for k in ("contender", "workload", "device", "threads")):
                return [record.get(name) for name in _PASSES]
        return [None, None]

    def _against(self, name: str, ours: str, peer: str) -> list[str]:
        own, theirs = self.times(ours, name), self.times(peer, name)
        return [f"`{name}`", show(own, 1e6), show(theirs, 1e6), show(_divide(theirs, own))]

    def _floor(self, name: str) -> list[str]:
        sizes = workloads.floor_bytes(workloads.ALL[name])
        floor = [size / self._report["bandwidth"] for size in sizes]
        return [show(floor, 1e6), show(_divide(self.times("our_kernels", name), floor))]

    def _main_row(self, name: str) -> list[str]:
        return [*self._against(name, "our_kernels", "torchvision_ops"), *self._floor(name)]

    def _volume_row(self, name: str) -> list[str]:
        return [f"`{name}`", show(self.times("our_kernels", name), 1e6), *self._floor(name)]

    def _precise_table(self, contender: str, device: str) -> str:
        unit, scale = ("µs", 1e6) if device == "gpu" else ("ms", 1e3)
        rows = []
        for name in (name for name in workloads.PRECISE if name.endswith("precise")):
            own = self.times(contender, name, device)
            base = self.times(contender, name.replace("precise", "adaptive"), device)
            rows.append(
                [f"`{name}`", show(own, scale), show(base, scale), show(_divide(own, base))]
            )
        header = ["Workload", f"Precise, {unit}", f"Adaptive align, {unit}", "Time over align's"]
        return table(f"{device.upper()}, precise pooling", header, rows)

    def _variant_row(self, name: str, speed_up: bool) -> list[str]:
        own, base = self.times("our_kernels", name), self.times("our_kernels", name.split(",")[0])
        ratio = _divide(base, own) if speed_up else _divide(own, base)
        return [f"`{name}`", show(own, 1e6), show(ratio)]

    def _arrangement_rows(self) -> Iterator[list[str]]:
        for base, group in itertools.groupby(workloads.ARRANGED, lambda name: name.split(":")[0]):
            even, *others = (self.times("our_kernels", name)[1:] for name in group)
            yield [f"`{base}`", show(even, 1e6), *(show(_divide(each, even)) for each in others)]

    def _switched_off_row(self, name: str) -> list[str]:
        base, kernel = name.split(": without ")
        side = _PASSES.index(kernel.rpartition("_")[2])
        own, other = ([self.times("our_kernels", each)[side]] for each in (base, name))
        times = [show(own, 1e6), show(other, 1e6), show(_divide(other, own))]
        return [f"`{kernel}` on `{base}`", *times]

    def _gpu(self) -> Iterator[str]:
        versus = ["Workload", "Ours, µs", "torchvision, µs", "Speed-up"]
        header = [*versus, "Floor, µs", "Ours over floor"]
        yield table("GPU", header, map(self._main_row, workloads.MAIN))
        yield table(
            "GPU, backward time over that for an even spread",
            ["Workload", "Even, µs", "Clustered", "Zero padded", "Equal", "Covering"],
            self._arrangement_rows(),
        )
        yield table(
            "GPU, in TensorFlow under XLA",
            ["Workload", "Ours, µs", "Model Garden, µs", "Speed-up"],
            (self._against(name, "our_ops", "model_garden") for name in workloads.ONE_SAMPLE),
        )
        yield table(
            "GPU, the fused pyramids under XLA",
            ["Workload", "Fused, µs", "A call for each level, µs", "Speed-up"],
            (self._against(name, "our_ops", "each_level") for name in workloads.PYRAMIDS),
        )
        yield table(
            "GPU, volumes",
            ["Workload", "Ours, µs", "Floor, µs", "Ours over floor"],
            map(self._volume_row, workloads.VOLUMES),
        )
        yield self._precise_table("our_kernels", "gpu")
        yield table(
            "GPU, 16-bit features",
            ["Workload", "Ours, µs", "Speed-up over float32"],
            (self._variant_row(name, True) for name in workloads.HALF),
        )
        yield table(
            "GPU, ten times the boxes",
            ["Workload", "Ours, µs", "Growth in time"],
            (self._variant_row(name, False) for name in workloads.TENFOLD),
        )
        yield table(
            "GPU, unusual cases",
            versus,
            (
                self._against(
                    name, "our_ops" if case.channels_first else "our_kernels", "torchvision_ops"
                )
                for name, case in workloads.UNUSUAL.items()
            ),
        )
        yield table(
            "GPU, one kernel switched off",
            ["Kernel", "With it, µs", "Without, µs", "Speed-up"],
            map(self._switched_off_row, workloads.SWITCHED_OFF),
        )

    def _cpu_row(self, name: str) -> list[str]:
        own = self.times("our_ops", name, "cpu")
        peers = [
            self.times(f"{peer}_ops", name, "cpu")
            for peer in ("openvino", "onnxruntime", "torchvision")
        ]
        best = [min(filter(None, times), default=None) for times in zip(*peers, strict=True)]
        return [
            f"`{name}`",
            *(show(pair, 1e3) for pair in (own, *peers)),
            show(_divide(best, own)),
        ]

    def _crop_row(self, name: str) -> list[str]:
        own, theirs = (self.times(each, name, "cpu") for each in ("our_ops", "crop_and_resize"))
        return [f"`{name}`", show(own, 1e3), show(theirs, 1e3), show(_divide(theirs, own))]

    def _threads_row(self, name: str) -> list[str]:
        one, many = self.times("our_ops", name, "cpu", 1), self.times("our_ops", name, "cpu")
        return [f"`{name}`", show(one, 1e3), show(many, 1e3), show(_divide(one, many))]

    def _cpu(self) -> Iterator[str]:
        threads = self._report["threads"]
        header = ["Workload", "Ours, ms", "OpenVINO, ms", "ONNX Runtime, ms", "torchvision, ms"]
        yield table(
            f"CPU, {threads} threads",
            [*header, "Speed-up over the fastest"],
            map(self._cpu_row, workloads.MAIN),
        )
        yield table(
            f"CPU, {threads} threads, one sample a bin",
            ["Workload", "Ours, ms", "crop_and_resize, ms", "Speed-up"],
            map(self._crop_row, workloads.CROPS),
        )
        yield table(
            f"CPU, {threads} threads, volumes",
            ["Workload", "Ours, ms", "crop_and_resize axis by axis, ms", "Speed-up"],
            map(self._crop_row, workloads.VOLUMES),
        )
        yield self._precise_table("our_ops", "cpu")
        yield table(
            "CPU, threads",
            ["Workload", "1 thread, ms", f"{threads} threads, ms", "Speed-up"],
            map(self._threads_row, workloads.MAIN),
        )

    def _notes(self) -> Iterator[str]:
        report, records = self._report, self._report["records"]
        yield f"CPU: {report['cpu']}. GPU: {report['gpu']}."
        if report["bandwidth"]:
            yield f"Copy bandwidth: {report['bandwidth'] / 1e12:.2f} TB/s."
        for name, version in report["versions"].items():
            yield f"{NAMES[name]}: {version}."
        for name, reason in report["missing"].items():
            yield f"{NAMES[name]}: not installed ({reason})."
        for record in records:
            if record["differs"]:
                who = f"{NAMES[record['contender']]} on {record['workload']}"
                yield f"{who} differs from ours in {record['differs']:.1%} of the elements."
        spreads = sorted(record["spread"] for record in records) or [0]
        typical = spreads[len(spreads) // 2]
        yield f"Interquartile spread: {typical:.1%} typical, {spreads[-1]:.1%} at most."
        if scratch := max((record["scratch_bytes"] or 0 for record in records), default=0):
            yield f"GPU scratch memory: {scratch / 1024:.0f} KiB at most."
        if (overhead := report["eager_overhead"]) is not None:
            yield f"An eager call adds {overhead * 1e6:.1f} µs of Python to the raw op."

    def markdown(self) -> str:
        tables = [*(self._gpu() if self._report["bandwidth"] else ()), *self._cpu()]
        notes = "\n".join(f"- {note}" for note in self._notes())
        return "\n\n".join(["Each cell is forward / backward.", *filter(None, tables), notes])
