"""From a function to its machine code in this process: out of the cache, or else by way of Numba."""

import contextlib
import ctypes
import functools
import importlib.util
import os
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import llvmlite
import llvmlite.binding as llvm
import numpy as np

from streammetrics.kernels import cache
from streammetrics.kernels.definitions import CLASSES, Signature
from streammetrics.kernels.fingerprints import fingerprint
lazy from streammetrics.kernels import entries, translating

_COMPILER_MODULES = ("definitions", "entries", "loading", "translating")
_NUMBA_SETTINGS = ("OPT", "LOOP_VECTORIZE", "SLP_VECTORIZE", "ENABLE_AVX", "DEBUGINFO")  # that change its code
_METH_FASTCALL = 0x80

_lock = threading.RLock()
_addresses: dict[str, int] = {}
_methods: list[ctypes.Structure] = []  # Python's builtins point into these

if hasattr(os, "register_at_fork"):  # a child must not inherit a compilation that is half done
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class Build(NamedTuple):
    """One way of compiling a function."""

    function: Callable[..., Any]
    for_python: bool  # or else for `call_at`
    bounds_checked: bool = False

    def key(self) -> str:
        return fingerprint(_toolchain(), self, Signature.of(self.function))


class _Method(ctypes.Structure):
    """CPython's PyMethodDef."""

    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


def builtin(build: Build) -> Any:
    """A function that Python calls as cheaply as one written in C."""
    method = _Method(build.function.__name__.encode(), address(build), _METH_FASTCALL, None)
    _methods.append(method)
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.POINTER(_Method), ctypes.py_object, ctypes.c_void_p)
    return prototype(("PyCFunction_NewEx", ctypes.pythonapi))(method, CLASSES, None)


def address(build: Build) -> int:
    with _lock:
        key = build.key()
        if key not in _addresses:
            if found := cache.read(key):
                code, _ = found
            else:
                code = _compile(build, key)
                with contextlib.suppress(OSError):  # then each process compiles for itself
                    cache.write(key, code)
            engine = _engine()
            engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            engine.finalize_object()
            _addresses[key] = engine.get_function_address(_symbol(key))
        return _addresses[key]


def store(build: Build) -> Path:
    """See that the code is in the cache, and return its folder. Raises OSError if it cannot be."""
    with _lock:
        key = build.key()
        found = cache.read(key)
        return found[1] if found else cache.write(key, _compile(build, key))


def _compile(build: Build, key: str) -> bytes:
    signature = Signature.of(build.function)
    module, callee = translating.translate(build.function, signature, build.bounds_checked)
    if build.for_python:
        entry = entries.for_python(_symbol(key), callee, signature, build.function.__name__)
    else:
        entry = entries.for_kernels(_symbol(key), callee, signature)
    entry.triple, entry.data_layout = module.triple, module.data_layout
    module.link_in(llvm.parse_assembly(str(entry)))
    # Numba's names are unique only in the process that made them.
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != _symbol(key):
            value.linkage = "internal"
    module.verify()
    machine = _machine()
    tuning = llvm.create_pipeline_tuning_options(speed_level=3)
    tuning.loop_vectorization, tuning.slp_vectorization = True, False
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    for needed in module.functions:
        # LLVM would end the process on meeting one of these without Numba.
        if needed.is_declaration and needed.name.startswith(("numba_", "NRT_")):
            raise TypeError(
                f"{build.function.__name__} needs {needed.name}, which exists only while Numba is imported."
            )
    return bytes(machine.emit_object(module))


def _symbol(key: str) -> str:
    return f"streammetrics_{key}"


@functools.cache
def _engine() -> Any:
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine())


def _machine() -> Any:
    """With the settings that Numba gives its own."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    relocation = "static" if target.name.startswith("x86") else "pic" if target.name.startswith("ppc") else "default"
    name, features = _processor()
    return target.create_target_machine(name, features, opt=3, reloc=relocation, codemodel="jitdefault", jit=True)


@functools.cache
def _processor() -> tuple[str, str]:
    """This one, unless the user names a family of them, so that one cache serves them all."""
    if name := os.environ.get("NUMBA_CPU_NAME"):
        return name, os.environ.get("NUMBA_CPU_FEATURES", "")
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot tell on every system
        features = ""
    return llvm.get_host_cpu_name(), os.environ.get("NUMBA_CPU_FEATURES", features)


@functools.cache
def _toolchain() -> str:
    """All that decides machine code, other than the function itself."""
    # Asking Numba or importlib.metadata for the version would take longer than loading every kernel.
    numba_release = sorted(path.name for path in Path(_spec("numba").origin).parents[1].glob("numba-*-info"))
    versions = sys.implementation.cache_tag, object.__basicsize__, np.__version__, llvmlite.__version__, numba_release
    specs = [_spec(f"{__package__}.{name}") for name in _COMPILER_MODULES]
    sources = [spec.loader.get_data(spec.origin) for spec in specs]
    settings = [os.environ.get(f"NUMBA_{name}") for name in _NUMBA_SETTINGS]
    return fingerprint(versions, sources, settings, llvm.get_process_triple(), _processor())


def _spec(module: str) -> Any:
    return importlib.util.find_spec(module)
