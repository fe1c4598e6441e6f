"""Times non-max suppression beside whichever peers are installed, and prints the tables."""

import argparse
import re

from benchmarks import cuda
from benchmarks.measure import isolated
from benchmarks.nms import contenders, measure, workloads
from benchmarks.tables import show, table


def _report(device: str, pattern: str, skipped: list[str]) -> None:
    ours = "Our kernels" if device == "gpu" else "roi.nms"
    times = {}
    for contender in (name for name in contenders.ALL if name not in skipped):
        chosen = workloads.ALL if contender == ours else workloads.MAIN
        names = [name for name in chosen if re.search(pattern, name)]
        try:
            if measured := isolated(measure.seconds, contender, names, device):
                times[contender] = measured
        except ImportError as error:
            print(f"{contender}: not installed ({error}).\n")
    unit, scale = ("µs", 1e6) if device == "gpu" else ("ms", 1e3)
    rows = [
        [f"`{name}`", *(show([each.get(name)], scale) for each in times.values())]
        for name in workloads.MAIN
    ]
    print(table(f"{device.upper()}, suppression, {unit}", ["Workload", *times], rows), end="\n\n")
    own = times.get(ours, {})
    rows = [
        [f"`{name}`", show([own[name]], scale), show([own[larger] / own[name]])]
        for name in own
        if (larger := f"{name}, 10x boxes") in own
    ]
    header = ["Workload", f"{ours}, {unit}", "Growth in time with ten times the boxes"]
    print(table(f"{device.upper()}, suppression of more boxes", header, rows), end="\n\n")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.nms", description=__doc__)
    parser.add_argument("--device", nargs="+", choices=["cpu", "gpu"], default=["gpu", "cpu"])
    parser.add_argument("--only", default="", metavar="REGEX", help="only workloads that match")
    parser.add_argument("--skip", nargs="+", default=[], choices=contenders.ALL)
    options = parser.parse_args()
    for device in options.device:
        if device == "cpu" or isolated(cuda.describe)[1]:
            _report(device, options.only, options.skip)


if __name__ == "__main__":
    main()
