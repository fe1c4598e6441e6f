"""`enable`: moves other libraries' crops and suppressions onto this package's kernels.

`table.py` lists the functions, `switching.py` replaces them, and `libraries/` has the stand-ins.
"""
