"""Times the RoI ops beside whichever peers are installed, and prints the tables."""

import argparse
import importlib.util
import json
import os
import platform
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks import cuda, eager_overhead, measure, workloads
from benchmarks.measure import Job, isolated
from benchmarks.tables import NAMES, Tables


def _describe_cpu() -> str:
    info = Path("/proc/cpuinfo")
    match = re.search(r"model name\s*: (.*)", info.read_text() if info.exists() else "")
    return match[1] if match else platform.machine()


def _jobs(devices: list[str], threads: int) -> Iterator[Job]:
    if "gpu" in devices:
        in_tensorflow = [name for name, case in workloads.ALL.items() if case.channels_first]
        peer_cases = workloads.MAIN | workloads.UNUSUAL
        yield Job("gpu", threads, ["our_kernels", "torchvision_ops"], list(peer_cases))
        own_cases = workloads.HALF | workloads.TENFOLD | workloads.ARRANGED
        own_cases |= workloads.SAVING | workloads.SWITCHED_OFF
        own_cases |= workloads.VOLUMES | workloads.PRECISE
        yield Job("gpu", threads, ["our_kernels"], list(own_cases))
        yield Job(
            "gpu", threads, ["our_ops", "model_garden"], [*workloads.ONE_SAMPLE, *in_tensorflow]
        )
        yield Job("gpu", threads, ["our_ops", "each_level"], list(workloads.PYRAMIDS))
    if "cpu" in devices:
        yield Job(
            "cpu", threads, ["our_ops", "crop_and_resize"], [*workloads.CROPS, *workloads.VOLUMES]
        )
        yield Job("cpu", threads, ["our_ops"], list(workloads.PRECISE))
        for name in ("our_ops", "openvino_ops", "onnxruntime_ops", "torchvision_ops"):
            yield Job("cpu", threads, [name], list(workloads.MAIN))
        if threads > 1:
            yield Job("cpu", 1, ["our_ops"], list(workloads.MAIN))


def _save(report: dict[str, Any], path: Path | None) -> None:
    if path:
        path.write_text(json.dumps(report, indent=1) + "\n")


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--device", choices=["cpu", "gpu"], help="only this one")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--only", default="", metavar="REGEX", help="only workloads that match")
    parser.add_argument("--skip", nargs="+", default=[], choices=NAMES, help="contenders to omit")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the report here")
    return parser.parse_args()


def main() -> None:
    options = _parse_arguments()
    devices = [options.device] if options.device else ["gpu", "cpu"]
    gpu, bandwidth = isolated(cuda.describe) if "gpu" in devices else ("not used", None)
    report: dict[str, Any] = {
        "cpu": _describe_cpu(),
        "gpu": gpu,
        "bandwidth": bandwidth,
        "threads": options.threads,
        "versions": {},
        "missing": {},
        "records": [],
        "eager_overhead": None,
    }
    for job in _jobs([each for each in devices if each == "cpu" or bandwidth], options.threads):
        contenders = [name for name in job.contenders if name not in options.skip]
        names = [name for name in job.workloads if re.search(options.only, name)]
        if contenders and names:
            result = isolated(measure.run, Job(job.device, job.threads, contenders, names))
            report["versions"] |= result["versions"]
            report["missing"] |= result["missing"]
            report["records"] += result["records"]
            _save(report, options.json)
    if "cpu" in devices and "our_ops" in report["versions"]:
        report["eager_overhead"] = isolated(eager_overhead.seconds)
    _save(report, options.json)
    print(Tables(report).markdown(), end="\n\n", flush=True)
    for module in ("benchmarks.nms", "benchmarks.pairs_and_masks"):
        command = [sys.executable, "-m", module, f"--only={options.only}"]
        subprocess.run([*command, "--device", *devices], check=True)
    if "our_ops" not in options.skip and importlib.util.find_spec("tensorflow"):
        command = [sys.executable, "-m", "benchmarks.exports", f"--only={options.only}"]
        command += [f"--threads={options.threads}"]
        subprocess.run([*command, "--device", *devices], check=True)


if __name__ == "__main__":
    main()
