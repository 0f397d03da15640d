"""Every use of Numba's private API.

If a release of Numba lacks one of these names, kernels are compiled through its public API in every process.
Numba's public `cache=True` is no substitute, since it misses changes to the helpers that a kernel imports.
"""

import ctypes
import gc
import hashlib
import os
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from types import SimpleNamespace
from typing import Any

import llvmlite.binding
import numba

from gnnpipe.kernels.runtime.cache import cache_folders, file_of, hash_sources
from gnnpipe.tensor import threads


def _private(name: str) -> Any:
    return resolve_name(f"numba.core.{name}")


def supported_options(**options: bool) -> dict[str, bool]:
    """Those of these undocumented options of `njit` that this Numba has."""
    try:
        known = _private("cpu:CPUTargetOptions")
    except (ImportError, AttributeError):
        return {}
    return {name: value for name, value in options.items() if hasattr(known, name)}


def lean_compiler(*, noalias: bool = False) -> dict[str, Any]:
    """The option of `njit` that optimises a kernel once, as a whole.

    By itself Numba optimises every helper three times and makes machine code of it, which is never run.
    """
    try:
        return {"pipeline_class": _lean_pipeline(noalias)}
    except (ImportError, AttributeError):
        return {}


@cache
def _lean_pipeline(noalias: bool) -> type:
    base = _private("codegen:JITCodeLibrary")
    for name in ("_optimize_functions", "_optimize_final_module", "_finalize_final_module", "_ensure_finalized"):
        getattr(base, name)
    new_builder, new_options = llvmlite.binding.create_pass_builder, llvmlite.binding.create_pipeline_tuning_options

    class Whole(base):  # type: ignore[misc, valid-type]
        def _optimize_functions(self, module: Any) -> None:
            module.data_layout = self._codegen._data_layout

        def _optimize_final_module(self) -> None:
            options = new_options(speed_level=min(int(numba.config.OPT), 2))
            options.loop_vectorization, options.slp_vectorization = True, False
            builder = new_builder(self._codegen._tm, options)
            passes = builder.getModulePassManager()
            if hasattr(passes, "add_refprune_pass"):
                passes.add_refprune_pass()
            passes.run(self._final_module, builder)

    class Linked(Whole):
        """A helper's code, which is only ever linked into a kernel's."""

        codegen = SimpleNamespace(set_env=lambda name, environment: None)

        def _optimize_final_module(self) -> None:
            pass

        def _finalize_final_module(self) -> None:
            self._finalize_dynamic_globals()
            self._finalized = True

        def get_pointer_to_function(self, name: str) -> int:
            self._ensure_finalized()
            return 0

    class Lean(_private("compiler:Compiler")):  # type: ignore[misc]
        def define_pipelines(self) -> Any:
            pipelines = super().define_pipelines()
            for each in pipelines:  # This slow pass fuses expressions on whole arrays, which kernels do not have.
                each.passes = [entry for entry in each.passes if entry[0].__name__ != "NopythonRewrites"]
            return pipelines

        def compile_extra(self, function: Callable[..., Any]) -> Any:
            state = self.state
            library = Linked if state.flags.no_cpython_wrapper else Whole
            state.library = library(state.targetctx.codegen(), function.__qualname__)
            state.library.enable_object_caching()
            state.flags.noalias = noalias
            was_collecting = gc.isenabled()
            gc.disable()  # The compiler makes millions of objects, and each collection would go through torch's too.
            try:
                return super().compile_extra(function)
            finally:
                if was_collecting:
                    gc.enable()

    return Lean


def without_literals(dispatcher: Any) -> Any:
    """Compile a helper once for all the integer constants that it is given. LLVM folds them in all the same."""
    with suppress(AttributeError):
        template = dispatcher.get_call_template
        dispatcher.get_call_template = lambda kinds, keywords: template(tuple(map(_plain, kinds)), keywords)
    return dispatcher


def _plain(kind: Any) -> Any:
    return kind.literal_type if isinstance(kind, numba.types.IntegerLiteral | numba.types.BooleanLiteral) else kind


def cache_on_disk(dispatcher: Any, source: Callable[..., Any]) -> None:
    """Give a Numba function the kernel cache, unless it has no source file to hash, as in a notebook."""
    with suppress(AttributeError):
        if file_of(source.__module__).is_file():
            dispatcher._cache = _DiskCache(source, dispatcher._cache)
    # This hook imports other packages' Numba extensions, which loading compiled code does not need.
    dispatcher._compilation_chain_init_hook = lambda: None


def _allow_openmp_after_fork() -> None:
    """Numba kills a forked child that uses OpenMP, whose threads it lacks. Here such a child runs on one thread."""
    with suppress(ValueError, ImportError, AttributeError):  # The first means that Numba's pool was never started.
        if numba.threading_layer() == "omp":
            # In a pool that is already started, this only makes the calling process its owner.
            ctypes.CFUNCTYPE(None, ctypes.c_int)(resolve_name("numba.np.ufunc.omppool:launch_threads"))(1)
            threads.own_inherited_pool()


os.register_at_fork(after_in_child=_allow_openmp_after_fork)


class _DiskCache:
    """Takes the place of Numba's cache. Whatever goes wrong in it, the kernel is compiled instead.

    Numba numbers a function's data files in one shared index, so jobs that compile at once can swap their machine
    code. Here each version of the sources, signature and CPU type has files of its own, with a checksum.
    """

    def __init__(self, function: Callable[..., Any], replaced: Any) -> None:
        self._function, self._replaced = function, replaced
        self._source = file_of(function.__module__)
        self._prefix = f"{self._source.stem}.{function.__name__}"
        self._version = hash_sources(function.__module__)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._replaced, name)

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        for folder in cache_folders(self._source):
            with suppress(Exception):  # A damaged pickle can raise anything.
                files, key = self._files(folder, signature, target_context.codegen())
                checksum, payload = files.load(key)
                if hashlib.sha256(payload).digest() == checksum:
                    # Compiled code needs only the runtime. Numba would import its whole compiler, which is slow.
                    _private("runtime:rtsys").initialize(target_context)
                    return _private("compiler:CompileResult")._rebuild(target_context, *pickle.loads(payload))
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        for folder in cache_folders(self._source):
            with suppress(Exception):  # The folder may be read-only or full.
                if result.library.has_dynamic_globals:  # It holds addresses that only this process can use.
                    return
                folder.mkdir(parents=True, exist_ok=True)
                files, key = self._files(folder, signature, result.codegen)
                payload = _private("serialize:dumps")(result._reduce())
                files.flush()  # Saving would otherwise read the index, which may be damaged.
                files.save(key, (hashlib.sha256(payload).digest(), payload))
                for path in folder.glob(f"{self._prefix}.*.nb[ic]"):
                    if self._version not in path.name:
                        path.unlink(missing_ok=True)
                return

    def _files(self, folder: Path, signature: Any, codegen: Any) -> tuple[Any, str]:
        """The index and data file of one compiled form of the function, and its key in that index."""
        closure = [_private("serialize:dumps")(cell.cell_contents) for cell in self._function.__closure__ or ()]
        tools = sys.implementation.cache_tag, numba.__version__, numba.config.BOUNDSCHECK
        key = repr((self._function.__code__.co_firstlineno, closure, signature, codegen.magic_tuple(), tools))
        name = f"{self._prefix}.{self._version}.{hashlib.sha256(key.encode()).hexdigest()[:16]}"
        return _private("caching:IndexDataCacheFile")(str(folder), name, self._version), key
