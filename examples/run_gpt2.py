"""A program to record: one forward pass of GPT-2, with random weights. It does not use tileprof."""

import torch
from transformers import AutoModelForCausalLM, GPT2Config


def main() -> None:
    with torch.device("cuda"), torch.no_grad():
        model = AutoModelForCausalLM.from_config(GPT2Config(), dtype=torch.bfloat16).eval()
        tokens = torch.randint(model.config.vocab_size, (4, 512))
        print("logits:", tuple(model(tokens).logits.shape))


if __name__ == "__main__":
    main()
