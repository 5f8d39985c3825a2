"""From Python to LLVM's language. This is the only module that imports Numba, and only compiling imports it.

Beyond Numba's documented interface it relies on the option `_nrt`, on `JITCodeLibrary` and on the names of some passes,
and `entries` on the calling convention.
"""

import contextlib
import copy
import gc
import re
import types
from collections.abc import Callable, Iterator
from typing import Any

import llvmlite.binding as llvm
import numba
from llvmlite import ir
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, DefaultPassBuilder
from numba.extending import intrinsic, register_jitable

from streammetrics.kernels.definitions import (
    Address,
    Array,
    Inner,
    Kind,
    Operation,
    Signature,
    globals_of,
    is_library,
    members,
    names_in,
)
from streammetrics.kernels.fingerprints import fingerprint

# Kernels have no nested functions, `with` blocks or expressions on whole arrays, and LLVM does the inlining.
_NEEDLESS_PASSES = {"inline_closure_likes", "with_lifting", "nopython_rewrites", "inline_inlinables"}


class _Draft(JITCodeLibrary):  # type: ignore[misc]
    """Code that is only linked.

    Numba would optimise and assemble each function, and then again within each of its callers.
    """

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _Drafter(Compiler):  # type: ignore[misc]
    def __init__(self, typing: Any, target: Any, _library: None, *others: Any) -> None:
        codegen = copy.copy(target.codegen())
        codegen.set_env = lambda *_: None  # it would write into machine code, and a draft has none
        super().__init__(typing, target, _Draft(codegen, "draft"), *others)

    def define_pipelines(self) -> list[Any]:
        pipeline = DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.passes = [step for step in pipeline.passes if step[0].name() not in _NEEDLESS_PASSES]
        pipeline.finalize()
        return [pipeline]


_SCALARS = {int: numba.int64, float: numba.float64, bool: numba.boolean}
# Kernels allocate nothing, so they need no reference counts.
_OPTIONS = {
    "error_model": "numpy",
    "forceinline": True,
    "_nrt": False,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "pipeline_class": _Drafter,
}

_APART = "kept_apart"  # in the name of a function that is not to be inlined

_translated: dict[str, Any] = {}  # by fingerprint, so that kernels share the work on their callees


def translate(function: Callable[..., Any], signature: Signature, bounds_checked: bool) -> tuple[Any, str]:
    """An LLVM module that is yet to be optimised, and the function's name in it."""
    arguments = tuple(map(_numba_type, signature.arguments.values()))
    results = [_numba_type(kind) for kind in signature.results]
    result = numba.types.Tuple(results) if signature.returns_tuple else results[0] if results else numba.void
    with _configured(DISABLE_JIT=False, BOUNDSCHECK=None), _without_collecting():
        bound = _rebound(function, bounds_checked)
        dispatcher = numba.njit(result(*arguments), fastmath=False, boundscheck=bounds_checked, **_OPTIONS)(bound)
    # Numba lets LLVM assume that signed sums never wrap, but work on bits relies on their doing so.
    module = llvm.parse_assembly(re.sub(r"= (add|sub) nsw ", r"= \1 ", dispatcher.inspect_llvm(arguments)))
    for callee in module.functions:
        if _APART in callee.name:
            callee.add_function_attribute("noinline")
    (exported,) = (f for f in module.functions if not f.is_declaration and f.linkage == llvm.Linkage.external)
    return module, exported.name


@contextlib.contextmanager
def _configured(**settings: Any) -> Iterator[None]:
    """Set aside settings that the user means for their own functions."""
    numba.config.reload_config()
    before = {name: getattr(numba.config, name) for name in settings}
    vars(numba.config).update(settings)
    try:
        yield
    finally:
        vars(numba.config).update(before)


@contextlib.contextmanager
def _without_collecting() -> Iterator[None]:
    """Numba makes so many objects that looking for garbage among them takes a tenth of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _numba_type(kind: Kind) -> Any:
    if isinstance(kind, Array):
        return numba.types.Array(getattr(numba, kind.dtype), kind.dimensions, "C", readonly=not kind.writable)
    if isinstance(kind, Address):
        return numba.types.CPointer(getattr(numba, kind.dtype))
    return _SCALARS[kind]


def _rebound(function: Callable[..., Any], checked: bool) -> Callable[..., Any]:
    """A copy that sees Numba's functions in the place of ours."""
    code, names = function.__code__, names_in(function)
    reached = {name: _for_numba(value, names, checked) for name, value in globals_of(function).items()}
    cells = [types.CellType(_for_numba(cell.cell_contents, names, checked)) for cell in function.__closure__ or ()]
    namespace = {"__name__": function.__module__, **reached}
    return types.FunctionType(code, namespace, function.__name__, function.__defaults__, tuple(cells))


def _for_numba(value: Any, names: list[str], checked: bool) -> Any:
    if isinstance(value, Inner | Operation):
        key = fingerprint(value, checked)
        if key not in _translated:
            _translated[key] = _callee(value, checked) if isinstance(value, Inner) else _intrinsic(value, checked)
        return _translated[key]
    if isinstance(value, types.ModuleType) and not is_library(value):
        module = types.ModuleType(value.__name__)
        for name, member in members(vars(value), names).items():
            setattr(module, name, _for_numba(member, [other for other in names if other != name], checked))
        return module
    if type(value) is tuple:
        return tuple(_for_numba(item, names, checked) for item in value)
    return value


def _callee(inner: Inner, checked: bool) -> Any:
    """Unlike `njit`, this compiles once for all constant arguments of a type. LLVM still folds them in."""
    function, options = _rebound(inner.function, checked), _OPTIONS | {"forceinline": inner.is_inlined}
    if not inner.is_inlined:
        function.__qualname__ += _APART
    return register_jitable(fastmath=set(inner.fastmath) or False, boundscheck=checked, **options)(function)


def _intrinsic(operation: Operation, checked: bool) -> Any:
    def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
        operands = []
        for position, kind in enumerate(signature.args[0]):
            operand = builder.extract_value(packed[0], position)
            if isinstance(kind, numba.types.Array):
                operand = context.make_array(kind)(context, builder, operand).data
            elif isinstance(kind, numba.types.Integer):
                operand = context.cast(builder, operand, kind, numba.int64)
            operands.append(operand)
        return operation.emit(ir, builder, *operands)

    def typed(_context: Any, *operands: Any) -> Any:
        return _numba_type(operation.result)(numba.types.StarArgTuple.from_types(operands)), generate

    unchecked, reach = intrinsic(typed), operation.reach

    def within_bounds(*operands: Any) -> Any:
        array, offset = operands[0], operands[1]
        if offset < 0 or offset + reach > array.size:
            raise IndexError
        return unchecked(*operands)

    return numba.njit(**_OPTIONS)(within_bounds) if checked and reach else unchecked
