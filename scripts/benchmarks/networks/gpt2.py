"""distilgpt2 adds 20 tokens to a prompt, greedily and with a cache of keys and values."""

from functools import partial
from typing import Any

import numpy as np

from benchmarks.models import vision_torch
from benchmarks.networks.contest import Contest, importing
from daphne_kernels.system import threads

_NAME = "distilbert/distilgpt2"
_PROMPT = "Alan Turing was a British mathematician who"
_TOKENS = 20


def generation(profile: bool) -> Contest:
    torch = vision_torch()  # transformers imports torchvision where it finds it
    import transformers
    from huggingface_hub import hf_hub_download

    torch.set_num_threads(threads.count())
    prompt = transformers.AutoTokenizer.from_pretrained(_NAME)(_PROMPT).input_ids
    model = transformers.AutoModelForCausalLM.from_pretrained(_NAME).eval()

    def theirs() -> Any:
        """A bare loop, which is faster than `generate`."""
        tokens, unread, cache = list(prompt), prompt, transformers.DynamicCache()
        with torch.inference_mode():
            for _ in range(_TOKENS):
                found = model(torch.tensor([unread]), cache=cache, logits_to_keep=1)
                unread = [int(found.logits.argmax())]
                tokens += unread
        return tokens

    it = importing("gpt2", profile=profile)
    it["prompt"] = np.array(prompt)
    it.run("P = readTensors($file);", {"file": hf_hub_download(_NAME, "model.safetensors")})
    ours = partial(it.eval, f"gpt2.generate(P, prompt, {_TOKENS})")
    if ours().ravel().tolist() != theirs():
        raise SystemExit("distilgpt2: the tokens differ from PyTorch's")
    return Contest(it, ours, {f"distilgpt2, {_TOKENS} tokens": {"contiguous": theirs}})
