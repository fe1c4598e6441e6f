"""Times whole detectors as they ship, in other stock configurations, and under `roi.enable()`."""

import argparse
import re

import numpy as np
import tensorflow as tf

from benchmarks.detectors import timing
from benchmarks.detectors.cases import CASES

_LEAST_AGREEMENT = 0.9


def _agreement(first: dict[str, np.ndarray], second: dict[str, np.ndarray]) -> tuple[float, str]:
    """The share of detections that both have, within rounding, or the ratio of two losses."""
    if "loss" in first:
        low, high = sorted([float(first["loss"]), float(second["loss"])])
        return low / high, f"loss {float(second['loss']):.3f}"
    matched = total = 0
    for image, counts in enumerate(zip(first["count"], second["count"], strict=True)):
        ours, theirs = (
            {name: x[name][image, : int(count)].astype(float) for name in ("boxes", "classes")}
            for x, count in zip((first, second), counts, strict=True)
        )
        slack = 0.01 * np.abs(first["boxes"]).max()
        is_near = (np.abs(ours["boxes"][:, None] - theirs["boxes"]) <= slack).all(2)
        matched += (is_near & (ours["classes"][:, None] == theirs["classes"])).any(1).sum()
        total += int(max(counts))
    return matched / max(total, 1), f"{matched} of {total} detections"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.detectors", description=__doc__)
    parser.add_argument("--only", default="", help="a regular expression for the detectors' names")
    parser.add_argument("--small", action="store_true", help="tiny models, to try this program")
    parser.add_argument("--together", action="store_true", help="compile a detector's ways at once")
    options = parser.parse_args()
    print("| Detector | Run | Call, ms | Times | First call, s | Times | Against the first |")
    print("|---|---|---|---|---|---|---|", flush=True)
    devices, all_agree = set(), True
    for case in (case for case in CASES if re.search(options.only, case.name)):
        results = timing.run(case, options.small, options.together)
        for way, result in zip(case.ways, results, strict=True):
            share, words = _agreement(results[0].outputs, result.outputs)
            cells = [
                f"{1e3 * result.call_s:.1f} | {results[0].call_s / result.call_s:.2f}",
                f"{result.first_call_s:.1f} | {results[0].first_call_s / result.first_call_s:.2f}",
            ]
            if share < _LEAST_AGREEMENT:
                all_agree, cells = False, ["other results |", "|"]
            print(f"| {case.name} | {way.name} | {' | '.join(cells)} | {words} |", flush=True)
            devices.add(result.device)
    print(f"\n{', '.join(devices)}, TensorFlow {tf.__version__}, {vars(options)}")
    if not all_agree:
        raise SystemExit("Some results differ, so their times are withheld.")


if __name__ == "__main__":
    main()
