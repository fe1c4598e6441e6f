"""Whole detectors of other libraries, as they ship and under `roi.enable()`."""
