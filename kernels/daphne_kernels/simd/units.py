"""The vector units that code can be generated for, and which of them this processor has."""

import functools
import importlib.util
import os
import platform
from typing import NamedTuple

import numpy as np

from daphne_kernels.errors import KernelError
from daphne_kernels.system import machine

CAP_VARIABLE = "DAPHPY_VECTOR_UNIT"


class VectorUnit(NamedTuple):
    name: str
    architecture: str
    vector_bytes: int
    registers: int
    llvm_features: str
    needs: tuple[str, ...]  # the same features as NumPy names them: from 2.4 on, and before
    caches: machine.Caches = machine.Caches()  # of its core


AVX512 = VectorUnit(
    "avx512",
    "x86_64",
    64,
    32,
    "+avx512f,+avx512vl,+avx512dq,+avx512bw,+fma",
    ("X86_V4", "AVX512_SKX"),
)
AVX2 = VectorUnit("avx2", "x86_64", 32, 16, "+avx2,+fma", ("X86_V3", "AVX2 FMA3"))
SSE2 = VectorUnit("sse2", "x86_64", 16, 16, "+sse2", ("",))
NEON = VectorUnit("neon", "aarch64", 16, 32, "+neon", ("",))
UNITS = {unit.name: unit for unit in (AVX512, AVX2, SSE2, NEON)}  # widest first


@functools.cache
def runnable() -> tuple[VectorUnit, ...]:
    """The units that this processor has, widest first."""
    if not importlib.util.find_spec("llvmlite"):  # the GPU check runs without it
        return ()
    machine = platform.machine().lower()
    architecture = {"amd64": "x86_64", "arm64": "aarch64"}.get(machine, machine)
    # NumPy has asked the processor already; asking LLVM would mean loading it on every start.
    extensions = np.show_config(mode="dicts").get("SIMD Extensions", {})
    found = {*extensions.get("baseline", ()), *extensions.get("found", ())}
    return tuple(
        unit
        for unit in UNITS.values()
        if unit.architecture == architecture
        and any(found.issuperset(names.split()) for names in unit.needs)
    )


def host() -> VectorUnit | None:
    """The widest unit here that $DAPHPY_VECTOR_UNIT allows, or None on an unknown processor."""
    return _widest(os.environ.get(CAP_VARIABLE, "").lower(), machine.caches())


@functools.cache
def _widest(cap: str, caches: machine.Caches) -> VectorUnit | None:
    if cap and cap not in UNITS:
        message = f"{CAP_VARIABLE} must be one of {', '.join(UNITS)}, not `{cap}`"
        raise KernelError("bad-argument", message)
    allowed = (
        unit for unit in runnable() if not cap or unit.vector_bytes <= UNITS[cap].vector_bytes
    )
    return next((unit._replace(caches=caches) for unit in allowed), None)


def required() -> VectorUnit:
    """The host's unit, for a kernel that has found that there is one."""
    unit = host()
    assert unit is not None
    return unit


def describe() -> str:
    """The unit in use, in a few words for a person."""
    unit = host()
    if unit is None:
        return f"none known for {platform.machine()}"
    capped = "" if unit.name == runnable()[0].name else f", capped by {CAP_VARIABLE}"
    return f"{unit.name} ({unit.registers} registers of {8 * unit.vector_bytes} bits{capped})"
