"""The one way in which Perdure compiles a function with numba."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

_Function = TypeVar("_Function", bound=Callable[..., Any])


def compiled(function: _Function) -> _Function:
    """Compile on first call and cache on disk. The GIL is released, so threads overlap."""
    return cast(_Function, numba.njit(cache=True, nogil=True, error_model="numpy")(function))


def compiled_parallel(function: _Function) -> _Function:
    """As `compiled`, with `prange` loops spread over threads. Not for forked workers."""
    return cast(_Function, numba.njit(cache=True, nogil=True, parallel=True)(function))


def inlined(function: _Function) -> _Function:
    """For a helper of compiled code in its own file, which is too brief to pay for a call."""
    return cast(_Function, numba.njit(forceinline=True, error_model="numpy", _nrt=False)(function))
