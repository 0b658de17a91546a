"""What only a fresh process shows: peak memory, an empty cache, and a size not seen before."""

import importlib
import os
import statistics
import tempfile
import time
from collections.abc import Collection
from functools import partial

import numpy as np

import daphne_py as dp
from benchmarks import timing
from benchmarks.memory import peak_bytes
from benchmarks.models import model_file
from benchmarks.networks import runtimes
from benchmarks.networks.contest import compare, in_fresh_process
from benchmarks.networks.inference import FURTHER, MAIN, RESNET50, Model, among
from daphne_kernels.registry import Array

_ROUNDS = 3
_SIZES = (256, 256), (200, 300), (240, 320), (231, 187), (160, 160)


def peak_memory(names: Collection[str]) -> None:
    """Of the whole process, through loading the file and three calls.

    With an empty cache it holds LLVM too. The workers that help to compile are not counted.
    """
    header = "Network", "Batch", "ONNX Runtime, MB", "daphpy, MB", "Share", "Compiling, MB", "Share"
    models = among((*MAIN, *FURTHER), names) if names else MAIN
    timing.print_table(header, (_peaks(each, batch) for each in models for batch in each.batches))


def _peaks(model: Model, batch: int) -> tuple[object, ...]:
    sizes = runtimes.free_sizes(model_file(model.name), model.inputs(batch))
    with tempfile.TemporaryDirectory() as cache:
        (empty, _), (warm, found) = (
            in_fresh_process(_our_peak, model, batch, cache) for _ in range(2)
        )
    theirs, expected = in_fresh_process(_their_peak, model, batch, sizes)
    compare(model.title, found, expected)
    ours = (
        cell for each in (warm, empty) for cell in (f"{each / 1e6:.0f}", f"{each / theirs:.2f}")
    )
    return model.title, batch, f"{theirs / 1e6:.0f}", *ours


def _our_peak(model: Model, batch: int, cache: str) -> tuple[int, Array]:
    os.environ["DAPHPY_CACHE_DIR"] = cache
    network, inputs = dp.load_onnx(model_file(model.name)), model.inputs(batch)
    results = [network(**inputs) for _ in range(_ROUNDS)]
    return peak_bytes(), results[-1]


def _their_peak(model: Model, batch: int, sizes: dict[str, int]) -> tuple[int, Array]:
    run = runtimes.onnx_runtime(model_file(model.name), model.inputs(batch), sizes)
    results = [run() for _ in range(_ROUNDS)]
    return peak_bytes(), results[-1]


def empty_cache() -> None:
    model_file(RESNET50.name)
    rounds = []
    for _ in range(_ROUNDS):
        with tempfile.TemporaryDirectory() as cache:
            (empty, first), (warm, second) = (in_fresh_process(_start, cache) for _ in range(2))
        if not np.array_equal(first, second):
            raise SystemExit("ResNet-50: the result depends on the cache")
        rounds.append((empty, warm))
    rows = (
        (name, *(f"{seconds:.2f}" for seconds in times))
        for name, times in zip(("Empty", "Warm"), np.median(rounds, axis=0), strict=True)
    )
    header = "ResNet-50, cache", "`import onnx`, s", "`load_onnx`, s", "First call, s", "All, s"
    timing.print_table(header, rows)


def _start(cache: str) -> tuple[tuple[float, ...], Array]:
    os.environ["DAPHPY_CACHE_DIR"] = cache
    inputs, start = RESNET50.inputs(1), time.perf_counter()
    importlib.import_module("onnx")
    imported = time.perf_counter()
    network = dp.load_onnx(model_file(RESNET50.name))
    loaded = time.perf_counter()
    result = network(**inputs)
    end = time.perf_counter()
    return (imported - start, loaded - imported, end - loaded, end - start), result


def new_sizes() -> None:
    """ResNet-50 has seen one picture of 224x224, and started with an empty cache."""
    model_file(RESNET50.name)
    with tempfile.TemporaryDirectory() as cache:
        times = in_fresh_process(_first_and_repeat, cache)
    rows = (
        (f"{height}x{width}", f"{first * 1e3:.0f}", f"{repeat * 1e3:.0f}", f"{first / repeat:.1f}")
        for (height, width), (first, repeat) in zip(_SIZES, times, strict=True)
    )
    timing.print_table(("ResNet-50, new size", "First call, ms", "A repeat, ms", "Ratio"), rows)


def _first_and_repeat(cache: str) -> list[tuple[float, float]]:
    os.environ["DAPHPY_CACHE_DIR"] = cache
    model = importlib.import_module("onnx").load(model_file(RESNET50.name))
    height, width = model.graph.input[0].type.tensor_type.shape.dim[2:]
    height.dim_param, width.dim_param = "height", "width"
    del model.graph.value_info[:]  # they hold the sizes at 224x224
    network, rng, times = dp.load_onnx(model), np.random.default_rng(2), []
    network(**RESNET50.inputs(1))
    for size in _SIZES:
        call = partial(network, rng.standard_normal((1, 3, *size), np.float32))
        first, *repeats = (timing.seconds(call) for _ in range(6))
        times.append((first, statistics.median(repeats)))
    return times
