"""Patch GPT-2, with random weights, and compare its output with what torch's kernels gave."""

import torch
from transformers import AutoModel, GPT2Config

import tileprof


def main() -> None:
    with torch.device("cuda"):
        model = AutoModel.from_config(GPT2Config(), dtype=torch.bfloat16).eval()
        tokens = torch.randint(model.config.vocab_size, (1, 16))
    with torch.no_grad():
        before = model(tokens).last_hidden_state.float()
        print(tileprof.patch(model))
        after = model(tokens).last_hidden_state.float()
    print(f"The output differs from torch's by {(after - before).norm() / before.norm():.2%}.")


if __name__ == "__main__":
    main()
