"""Continues a text with distilgpt2. Run it with `make gpt2`.

Python turns the text into tokens and back. The model and its loop are in networks/gpt2.daph.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

import daphne_py as dp

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("weights", help="distilgpt2's safetensors file")
parser.add_argument("tokenizer", help="its tokenizer.json")
parser.add_argument("--prompt", default="The best way to learn a new language is")
parser.add_argument("--tokens", type=int, default=20, help="how many to add")
options = parser.parse_args()

tokenizer = Tokenizer.from_file(options.tokenizer)
if hasattr(tokenizer, "compile"):  # from tokenizers 1.0 on; transformers installs an older one
    tokenizer = tokenizer.compile()
it = dp.Interpreter(import_paths={"default_dirs": [str(Path(__file__).parent / "networks")]})
it["prompt"] = np.array(tokenizer.encode(options.prompt).ids, np.int64)
try:
    it.run(
        'import "gpt2.daph"; tokens = gpt2.generate(readTensors($weights), prompt, $tokens);',
        {"weights": options.weights, "tokens": options.tokens},
    )
except dp.DaphneError as error:
    sys.exit(error.render())
print(tokenizer.decode(it["tokens"].ravel().tolist()))
