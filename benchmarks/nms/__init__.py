"""Benchmarks of non-max suppression. Run `python -m benchmarks.nms`."""
