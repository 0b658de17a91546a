"""Whole networks in f32: `python -m benchmarks.networks [PART...] [MODEL...] [profile]`.

main      N1 to N5 against ONNX Runtime and OpenVINO
further   other architectures against the same, with their mean
gpt2      N6 against eager PyTorch
peak      the peak memory of inference, against ONNX Runtime's
cold      ResNet-50 from an empty cache to its first result
sizes     a picture of a new size against a repeat
lenet     a training step against PyTorch
grad      `valueAndGrad` against a backward pass written by hand
memory    the peak memory of a training step, against PyTorch's

A model's name, such as `resnet50`, keeps only its rows of `main`, `further` and `peak`. With
`profile`, the `--profile` table of each network is printed instead of its race.
"""

from collections.abc import Callable, Collection


def main(only: Collection[str] = ()) -> None:
    # Not at the top, so that the GPU's check and the fresh processes load only what they need.
    from benchmarks import timing
    from benchmarks.models import MAKERS
    from benchmarks.networks import first_calls, gpt2, inference, lenet, training_memory
    from benchmarks.networks.contest import race_pytorch

    profile, models = "profile" in only, [name for name in MAKERS if name in only]
    by_hand = "Work", "`valueAndGrad`, ms", "By hand, ms", "Speed-up"
    parts: dict[str, Callable[[], None]] = {
        "main": lambda: inference.race(inference.MAIN, models, profile),
        "further": lambda: inference.race(inference.FURTHER, models, profile),
        "gpt2": lambda: race_pytorch(gpt2.generation, profile=profile),
        "peak": lambda: first_calls.peak_memory(models),
        "cold": first_calls.empty_cache,
        "sizes": first_calls.new_sizes,
        "lenet": lambda: race_pytorch(lenet.training, profile=profile),
        "grad": lambda: timing.print_table(by_hand, [lenet.against_by_hand()]),
        "memory": training_memory.main,
    }
    if unknown := set(only) - {*parts, *models, "profile"}:
        known = ", ".join([*parts, *MAKERS])
        raise SystemExit(f"no part or model {', '.join(sorted(unknown))}; there are {known}")
    default = ["main", "further"] if models else list(parts)
    for name in [name for name in parts if name in only] or default:
        parts[name]()
