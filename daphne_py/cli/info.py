"""`daphpy info`."""

import platform
from importlib import metadata

import threadpoolctl

import daphne_py
from daphne_kernels.cuda import probe
from daphne_kernels.errors import KernelError
from daphne_kernels.simd import units
from daphne_kernels.system import cache, threads
from daphne_py.cli.options import Parser
from daphne_py.diagnostics import DaphneError


def main(arguments: list[str]) -> int:
    Parser("info", "Show what daphpy runs on here.").parse_args(arguments)
    try:
        vector_unit = units.describe()
    except KernelError as error:
        raise DaphneError("option", str(error)) from None
    facts = {
        "daphpy": daphne_py.__version__,
        "Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        **{name: metadata.version(name) for name in ("NumPy", "llvmlite", "Lark")},
        "vector unit": vector_unit,
        "threads": threads.count(),
        "BLAS": _blas(),
        "GPU": probe.describe(),
        "cache folder": cache.folder(),
    }
    for name, fact in facts.items():
        print(f"{name:<14}{fact}")
    return 0


def _blas() -> str:
    found = [each for each in threadpoolctl.threadpool_info() if each["user_api"] == "blas"]
    named = (f"{b['internal_api']} {b['version']}, {b['num_threads']} threads" for b in found)
    return "; ".join(named) or "not identified"
