"""The limits on a call, and the kinds of limit that an option may have.

`make generate` gives the kernels each `MAX_` constant.
"""

import enum
from collections.abc import Collection
from typing import NamedTuple

MAX_MAPS = 8
MAX_OUTPUT_SIZE = 4096
MAX_CROP_SIZE = 16384
MAX_BINS = MAX_CROP_SIZE**2
"""Of one box. Only a volume could have more."""
MAX_SAMPLING_RATIO = 256
MAX_MAP_SIDE = 2**24
"""float32 geometry cannot name the cells of a longer side."""
MAX_COUNT = 2**31 - 2**16
"""Of images, channels or boxes. It leaves kernels room to round up to a block in 32 bits."""
MAX_ELEMENTS = 2**56
"""Of a tensor. It leaves room to count its bytes, or even its bits, in 64 bits."""
MAX_UINT16_CELLS = 2**16 - 1
"""Of a map whose winners are uint16."""

FLOAT32_TINIEST, FLOAT32_LARGEST = 2.0**-126, (2 - 2.0**-23) * 2.0**127
"""Of the normal numbers. Geometry is float32."""


class Between(NamedTuple):
    """An integer from `low` to `high`."""

    low: int
    high: int


class OneOf(NamedTuple):
    """A string among `names`. The kernels know it by its position."""

    names: Collection[str]


class Real(enum.Enum):
    """A number that is finite in float32."""

    FINITE = enum.auto()
    POSITIVE = enum.auto()
    POSITIVE_OR_ZERO = enum.auto()


Limit = Between | OneOf | Real
