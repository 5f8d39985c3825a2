"""A digest of what decides a function's machine code: its bytecode, and every function and constant that it reaches.

File names and line numbers are left out, so other edits, and a move to another folder, change nothing.
"""

import enum
import hashlib
import types
from typing import Any

import numpy as np

from streammetrics.kernels.definitions import Inner, Operation, globals_of, is_library, members, names_in


def fingerprint(*values: Any) -> str:
    description = _Walk().describe(values, [])
    return hashlib.sha256(repr(description).encode()).hexdigest()[:32]


class _Walk:
    def __init__(self) -> None:
        self._seen: dict[types.FunctionType, int] = {}

    def describe(self, value: Any, names: list[str]) -> Any:
        """Something whose repr differs whenever the value does. `names` are the attributes that may be read."""
        match value:
            case int() | float() | str() | bytes() | None if not isinstance(value, np.generic):
                return value
            case Inner():
                return "inner", value.fastmath, value.is_inlined, self.describe(value.function, names)
            case Operation():
                return "operation", value.result, value.reach, self.describe(value.emit, names)
            case types.FunctionType():
                return self._function(value)
            case types.CodeType():
                arguments = value.co_argcount, value.co_kwonlyargcount, value.co_varnames
                return value.co_code, value.co_names, arguments, self.describe(value.co_consts, names)
            case types.ModuleType() if is_library(value):
                return "module", value.__name__
            case types.ModuleType():
                return self._attributes(value, names)
            case tuple() | list():
                return self.describe(type(value), []), [self.describe(item, names) for item in value]
            case dict():
                return {key: self.describe(item, names) for key, item in value.items()}
            case frozenset():
                return "set", sorted(map(repr, value))
            case np.ndarray() | np.generic():
                return type(value), value.dtype, value.shape, value.tobytes()
            case enum.EnumType():
                return value.__name__, value.__bases__, dict(value.__members__)
            case type():
                return value, getattr(value, "_fields", None), getattr(value, "_field_defaults", None)
        # At worst its repr holds an address, and the code is never found again.
        return value

    def _function(self, function: types.FunctionType) -> Any:
        if function in self._seen:
            return "function", self._seen[function]
        self._seen[function] = len(self._seen)
        names = names_in(function)
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        reached = globals_of(function), cells, function.__defaults__, function.__kwdefaults__
        return [self.describe(part, names) for part in (function.__code__, *reached)]

    def _attributes(self, module: types.ModuleType, names: list[str]) -> Any:
        # Each name is followed once, since modules may import each other.
        return {
            name: self.describe(value, [other for other in names if other != name])
            for name, value in members(vars(module), names).items()
        }
