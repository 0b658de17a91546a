"""Every kernel compiles by the path that `cupy.RawModule` takes. It needs NVRTC, but no GPU."""

import io
import re
from functools import cache
from unittest.mock import patch

import pytest

from daphne_kernels.cuda import launch, tiling

cupy = pytest.importorskip("cupy")


def instantiations():
    """A template that is never instantiated is never checked, so the source gives the list."""
    kernels = re.findall(r"__global__ void\s+(TILED\(.*\)\s+)?(\w+)\(", launch.source())
    assert len(kernels) == launch.source().count("__global__")
    return [
        launch.instantiation(name, itemsize, sizes)
        for tiled, name in kernels
        for sizes in (tiling.TILES if tiled else [()])
        for itemsize in (4, 8)
    ]


class Unloaded(cupy.cuda.function.Module):
    def load(self, cubin):
        self.cubin = cubin


@cache
def resources(arch):
    """For each instantiation, what ptxas says that it uses."""
    log, names = io.StringIO(), tuple(instantiations())
    with (
        patch.dict("os.environ", CUPY_CACHE_IN_MEMORY="1"),
        patch("cupy.cuda.function.Module", Unloaded),
        patch(
            "cupy.cuda.compiler._get_arch_for_options_for_nvrtc",
            lambda arch: (f"-arch=sm_{arch}", "cubin"),
        ),
    ):
        module = cupy._core.core.compile_with_cache(
            launch.source(),
            (*launch.OPTIONS, "--ptxas-options=-v"),
            arch=arch,
            prepend_cupy_headers=False,
            name_expressions=names,
            log_stream=log,
        )
    assert module.cubin.startswith(b"\x7fELF")
    assert "warning" not in log.getvalue()
    reports = dict(
        re.findall(
            rf"Compiling entry function '(\w+)' for 'sm_{arch}'(.*?registers[^\n]*)",
            log.getvalue(),
            re.DOTALL,
        )
    )
    figure = r"(\d+) (?:bytes )?(stack frame|spill stores|spill loads|registers|smem)"
    return {
        name: {
            what: int(count) for count, what in re.findall(figure, reports[module.mapping[name]])
        }
        for name in names
    }


@pytest.mark.parametrize("arch", ["80", "90"])
def test_every_instantiation_compiles_and_keeps_its_values_in_registers(arch):
    for name, used in resources(arch).items():
        print(f"sm_{arch} {name}: {used}")
    in_memory = {
        name: used
        for name, used in resources(arch).items()
        if used["stack frame"] or used["spill stores"] or used["spill loads"]
    }
    assert not in_memory


@pytest.mark.parametrize("arch", ["80", "90"])
def test_every_block_fits_a_processor(arch):
    for name, used in resources(arch).items():
        assert used["registers"] * launch.BLOCK <= 64 << 10, name
        assert used.get("smem", 0) <= 48 << 10, name
