"""The ways into a function that Numba has translated: from Python, and from another kernel.

Numba's convention is `status = function(&result, &exception, arguments...)`, with each array spread over several.
"""

import ctypes
import sys
from typing import Any, ClassVar

import numpy as np
from llvmlite import ir

from streammetrics.kernels.definitions import CLASSES, Address, Array, Kind, Signature

_BYTE, _INT, _WORD, _DOUBLE = ir.IntType(8), ir.IntType(32), ir.IntType(64), ir.DoubleType()
_POINTER = _BYTE.as_pointer()
_SCALARS: dict[Any, Any] = {int: _WORD, float: _DOUBLE, bool: _BYTE}
_RETURNED, _RETURNED_NONE = 0, -2  # any other status is an exception

_C_CONTIGUOUS, _WRITABLE = 0x1, 0x400
_FOREIGN_ORDER = ">" if sys.byteorder == "little" else "<"


class _Object(ctypes.Structure):
    """CPython's PyObject."""

    _fields_: ClassVar[Any] = (("counts", ctypes.c_byte * (object.__basicsize__ - 8)), ("type", ctypes.c_void_p))


class _NumpyArray(_Object):
    """The start of PyArrayObject, which is part of NumPy's binary interface."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("dimensions", ctypes.c_int),
        ("shape", ctypes.c_void_p),
        ("strides", ctypes.c_void_p),
        ("base", ctypes.c_void_p),
        ("dtype", ctypes.c_void_p),
        ("flags", ctypes.c_int),
    )


class _NumpyDtype(_Object):
    """The start of NumPy 2's PyArray_Descr."""

    _fields_ = (
        ("scalar_type", ctypes.c_void_p),
        ("kind", ctypes.c_char),
        ("letter", ctypes.c_char),
        ("byte_order", ctypes.c_char),
        ("number", ctypes.c_int),
        ("flags", ctypes.c_uint64),
        ("item_size", ctypes.c_ssize_t),
    )


def for_kernels(symbol: str, callee: str, signature: Signature) -> Any:
    """A module with a C function of scalars and pointers, which returns a double."""
    if signature.results != (float,) or any(isinstance(kind, Array) for kind in signature.arguments.values()):
        raise TypeError("A function for `call_at` takes scalars and pointers, and returns a float.")
    parameters = [_POINTER if isinstance(kind, Address) else _SCALARS[kind] for kind in signature.arguments.values()]
    entry = _Entry(symbol, _DOUBLE, parameters, signature)
    entry.run(callee, list(entry.parameters))
    entry.builder.ret(entry.result(0))
    return entry.builder.module


def for_python(symbol: str, callee: str, signature: Signature, name: str) -> Any:
    """A module with a METH_FASTCALL function, whose `self` is `CLASSES`. It checks, then runs without the GIL."""
    entry = _Entry(symbol, _POINTER, [_POINTER, _POINTER.as_pointer(), _WORD], signature)
    builder, (_, objects, count) = entry.builder, entry.parameters
    ndarray = entry.python_class(np.ndarray)
    expected = len(signature.arguments)
    entry.require(entry.equal(count, expected), TypeError, f"{name} takes {expected} arguments.")
    arguments = []
    for position, (argument, kind) in enumerate(signature.arguments.items()):
        given = builder.load(builder.gep(objects, [_WORD(position)]))
        if isinstance(kind, Array):
            arguments += _array(entry, given, ndarray, kind, f"`{argument}` of {name}")
        else:
            arguments.append(_scalar(entry, given, kind))

    thread = entry.call("PyEval_SaveThread", _POINTER)
    status = entry.run(callee, arguments)
    entry.call("PyEval_RestoreThread", ir.VoidType(), thread)
    returned = builder.or_(entry.equal(status, _RETURNED), entry.equal(status, _RETURNED_NONE))
    entry.require(returned, IndexError, f"{name} failed a bounds check or an assertion.")
    builder.ret(_boxed(entry, signature))
    return builder.module


def _array(entry: _Entry, given: Any, ndarray: Any, kind: Array, name: str) -> list[Any]:
    builder, dtype = entry.builder, np.dtype(kind.dtype)
    adjectives = f"{'writable, ' if kind.writable else ''}contiguous, {kind.dimensions}-dimensional"
    message = f"{name} must be a {adjectives} array of {dtype}."
    is_array = entry.call("PyType_IsSubtype", _INT, entry.field(given, _Object.type, _POINTER), ndarray)
    entry.require(builder.not_(entry.equal(is_array, 0)), TypeError, message)

    flags = _C_CONTIGUOUS | (_WRITABLE if kind.writable else 0)
    given_dtype = entry.field(given, _NumpyArray.dtype, _POINTER)
    fits = entry.equal(builder.and_(entry.field(given, _NumpyArray.flags, _INT), _INT(flags)), flags)
    for condition in (
        entry.equal(entry.field(given, _NumpyArray.dimensions, _INT), kind.dimensions),
        entry.equal(entry.field(given_dtype, _NumpyDtype.kind, _BYTE), ord(dtype.kind)),
        entry.equal(entry.field(given_dtype, _NumpyDtype.item_size, _WORD), dtype.itemsize),
        builder.not_(entry.equal(entry.field(given_dtype, _NumpyDtype.byte_order, _BYTE), ord(_FOREIGN_ORDER))),
    ):
        fits = builder.and_(fits, condition)
    entry.require(fits, TypeError, message)

    lengths = entry.field(given, _NumpyArray.shape, _WORD.as_pointer())
    shape = [builder.load(builder.gep(lengths, [_WORD(axis)])) for axis in range(kind.dimensions)]
    # NumPy's own strides are arbitrary along an axis of length 0 or 1.
    size, strides = _WORD(1), list[Any]()
    for length in reversed(shape):
        strides.insert(0, builder.mul(size, _WORD(dtype.itemsize)))
        size = builder.mul(size, length)
    owner = parent = _POINTER(None)
    return [
        owner,
        parent,
        size,
        _WORD(dtype.itemsize),
        entry.field(given, _NumpyArray.data, _POINTER),
        *shape,
        *strides,
    ]


def _scalar(entry: _Entry, given: Any, kind: Kind) -> Any:
    if kind is int:
        value = entry.call("PyLong_AsLongLong", _WORD, given)
    elif kind is float:
        value = entry.call("PyFloat_AsDouble", _DOUBLE, given)
    elif kind is bool:
        value = entry.builder.trunc(entry.call("PyObject_IsTrue", _INT, given), _BYTE)
    else:
        raise TypeError("Python cannot pass a pointer to a kernel.")
    with entry.builder.if_then(entry.builder.not_(entry.equal(entry.call("PyErr_Occurred", _POINTER), None))):
        entry.builder.ret(_POINTER(None))
    return value


def _boxed(entry: _Entry, signature: Signature) -> Any:
    letters, values = "", []
    for position, kind in enumerate(signature.results):
        value = entry.result(position)
        if kind is bool:
            value = entry.call("PyBool_FromLong", _POINTER, entry.builder.zext(value, _WORD))
        letters += "N" if kind is bool else "L" if kind is int else "d"
        values.append(value)
    build = ir.Function(entry.builder.module, ir.FunctionType(_POINTER, [_POINTER], var_arg=True), "Py_BuildValue")
    return entry.builder.call(build, [entry.text(f"({letters})" if signature.returns_tuple else letters), *values])


class _Entry:
    """A function that is being written."""

    def __init__(self, symbol: str, result: Any, parameters: list[Any], signature: Signature) -> None:
        function = ir.Function(ir.Module(), ir.FunctionType(result, parameters), symbol)
        self.builder, self.parameters = ir.IRBuilder(function.append_basic_block()), function.args
        # Even a function that returns None writes a word.
        results = [_SCALARS[kind] for kind in signature.results] or [_WORD]
        self._results = self.builder.alloca(ir.LiteralStructType(results))
        self._exception = self.builder.alloca(_POINTER)

    def run(self, callee: str, arguments: list[Any]) -> Any:
        return self.call(callee, _INT, self._results, self._exception, *arguments)

    def result(self, position: int) -> Any:
        return self.builder.load(self.builder.gep(self._results, [_INT(0), _INT(position)]))

    def call(self, name: str, result: Any, *arguments: Any) -> Any:
        module, kind = self.builder.module, ir.FunctionType(result, [argument.type for argument in arguments])
        return self.builder.call(module.globals.get(name) or ir.Function(module, kind, name), arguments)

    def field(self, structure: Any, field: Any, kind: Any) -> Any:
        place = self.builder.gep(structure, [_WORD(field.offset)])
        return self.builder.load(self.builder.bitcast(place, kind.as_pointer()))

    def equal(self, value: Any, constant: int | None) -> Any:
        return self.builder.icmp_signed("==", value, value.type(constant))

    def text(self, text: str) -> Any:
        module, data = self.builder.module, bytearray(text.encode() + b"\0")
        kind = ir.ArrayType(_BYTE, len(data))
        variable = ir.GlobalVariable(module, kind, module.get_unique_name("text"))
        variable.global_constant, variable.initializer = True, kind(data)
        return self.builder.bitcast(variable, _POINTER)

    def python_class(self, wanted: type) -> Any:
        return self.call("PyTuple_GetItem", _POINTER, self.parameters[0], _WORD(CLASSES.index(wanted)))

    def require(self, condition: Any, error: type[Exception], message: str) -> None:
        with self.builder.if_then(self.builder.not_(condition), likely=False):
            self.call("PyErr_SetString", ir.VoidType(), self.python_class(error), self.text(message))
            self.builder.ret(_POINTER(None))
