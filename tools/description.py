"""Writes cc/core/description.h: the limits, options, methods and box formats, for C and C++."""

import enum
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, get_type_hints

from tensorflow_roi_pooling.python import limits, methods, spec

HEADER = Path(spec.__file__).parents[1] / "cc/core/description.h"

# A Python type's in C, and in REGISTER_OP.
_TYPES = {
    str: ("int32_t", "string"),
    int: ("int32_t", "int"),
    bool: ("uint8_t", "bool"),
    float: ("float", "float"),
    tuple[float, ...]: ("TfRoiFloats", "list(float)"),
}
_DERIVED_RULES = {"pyramid": bool, "max_size": int, "columns": int}

_TEMPLATE = """\
// Written by `make generate` from python/limits.py, methods.py and spec.py,
// which say what each name means. Edit those.
// clang-format off

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_DESCRIPTION_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_DESCRIPTION_H_

#include <stdint.h>

{limits}

{choices}

typedef struct TfRoiFloats {{
  int32_t size;
  float values[TF_ROI_MAX_MAPS];
}} TfRoiFloats;

typedef struct TfRoiOptions {{
{fields}
}} TfRoiOptions;

// For REGISTER_OP.
#define TF_ROI_OPTION_ATTRIBUTES \\
{attributes}

#ifdef __cplusplus
namespace tf_roi {{

{enums}

// A bit for each option.
namespace option {{
{bits}
}}  // namespace option

{tables}

inline constexpr TfRoiOptions kDefaultOptions = {{{defaults}}};
inline constexpr uint64_t kListedOptions = {listed};

struct Unlimited {{}};
struct Between {{ int32_t low, high; }};
struct OneOf {{ const char* const* names; int32_t count; }};

{names}

// Calls visit(bit, name, field, limit) for each option until one gives true.
template <class Visit>
bool AnyOption(Visit visit) {{
  return
{visits};
}}

}}  // namespace tf_roi
#endif

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_DESCRIPTION_H_
"""


def _constant(name: str) -> str:
    return "k" + name.title().replace("_", "")


def _c_name(choice: str) -> str:
    return "TF_ROI_" + re.sub(r"^roi_|(?<=_)roi_", "", choice.replace(".", "_")).upper()


def _mask(options: Iterable[str]) -> str:
    return " | ".join(f"option::{_constant(name)}" for name in options) or "0"


def _literal(value: Any) -> str:
    """As both C++ and REGISTER_OP write a bool or a number."""
    if isinstance(value, enum.Enum):
        return f"{type(value).__name__}::{_constant(value.name)}"
    return str(value).lower()


def _choices() -> dict[str, list[str]]:
    return {
        name: list(option.limit.names)
        for name, option in spec.OPTIONS.items()
        if isinstance(option.limit, limits.OneOf)
    }


def _attribute(name: str) -> str:
    text = f"{name}: {_TYPES[spec.OPTIONS[name].type][1]}"
    if (value := spec.RoiSpec._field_defaults.get(name)) is not None:
        text += " = " + (repr(list(value) if value == () else value).lower())
    return f'  .Attr("{text}")'


def _default(name: str) -> str:
    value = spec.RoiSpec._field_defaults.get(name, ())
    if isinstance(value, str):
        return _c_name(value)
    return "{}" if value == () else _literal(value)


def _visit(name: str) -> str:
    match spec.OPTIONS[name].limit:
        case limits.Between(low, high):
            limit = f"Between{{{low}, {high}}}"
        case limits.OneOf(names):
            limit = f"OneOf{{{_constant(name)}Names, {len(names)}}}"
        case other:
            limit = _literal(other) if other else "Unlimited{}"
    return f'    visit({_mask([name])}, "{name}", &TfRoiOptions::{name}, {limit})'


def _table(name: str, rows: Mapping[str, Any], derived: Mapping[str, type]) -> Iterator[str]:
    """A struct with the rows' numbers, flags and rules, and an array of them."""
    row_type = type(next(iter(rows.values())))
    fields = {**get_type_hints(row_type), **derived}
    fields = {field: kind for field, kind in fields.items() if kind is not str}
    yield f"struct {row_type.__name__} {{"
    for field, kind in fields.items():
        yield f"  {'uint64_t' if field == 'options' else kind.__name__} {field};"
    yield f"}};\n\ninline constexpr {row_type.__name__} {name}[] = {{"
    for key, row in rows.items():
        values = [(_mask if f == "options" else _literal)(getattr(row, f)) for f in fields]
        yield f"  // {key}\n  {{{', '.join(values)}}},"
    yield "};\n"


def render() -> str:
    """The header's text."""
    enums: list[Any] = [kind for kind in vars(methods).values() if isinstance(kind, enum.EnumMeta)]
    lines = {
        "limits": [
            f"#define TF_ROI_{name} {value}"
            for name, value in vars(limits).items()
            if name.startswith("MAX_")
        ],
        "choices": [
            f"enum TfRoi{_constant(name)[1:]} {{ {', '.join(map(_c_name, names))} }};"
            for name, names in _choices().items()
        ],
        "fields": [f"  {_TYPES[each.type][0]} {name};" for name, each in spec.OPTIONS.items()],
        "attributes": [" \\\n".join(map(_attribute, spec.OPTIONS))],
        "enums": [
            f"enum class {kind.__name__} : uint8_t "
            f"{{ {', '.join(_constant(each.name) for each in kind)} }};"
            for kind in (*enums, limits.Real)
        ],
        "bits": [
            f"inline constexpr uint64_t {_constant(name)} = uint64_t{{1}} << {position};"
            for position, name in enumerate(spec.OPTIONS)
        ],
        "tables": [
            *_table("kMethods", methods.METHODS, _DERIVED_RULES),
            *_table("kBoxFormats", methods.BOX_FORMATS, {}),
        ],
        "defaults": [", ".join(map(_default, spec.OPTIONS))],
        "listed": [_mask(sorted(spec.LISTED_OPTIONS))],
        "names": [
            f"inline constexpr const char* {_constant(name)}Names[] = {{{quoted}}};"
            for name, names in _choices().items()
            for quoted in [", ".join(f'"{each}"' for each in names)]
        ],
        "visits": [" ||\n".join(map(_visit, spec.OPTIONS))],
    }
    return _TEMPLATE.format(**{key: "\n".join(value).rstrip() for key, value in lines.items()})


if __name__ == "__main__":
    HEADER.write_text(render())
