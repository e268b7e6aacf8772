"""Times transformers' models with and without tileprof, in the same mode. It needs a Hopper GPU.

    python benchmarks/whole_models.py [MODEL ...]

The models have random bf16 weights, a few blocks, and no head or cache. Up to 32 tokens are as many
sequences. Eager means `patch`. Compiled means the backend against Inductor, after `patch` if there
are experts. Each case has a process. All compile at once, and then take turns on the GPU.
"""

import copy
import multiprocessing
import statistics
import sys
import timeit
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import pandas as pd
import torch
import transformers
from safetensors.torch import save_file
from torch import nn

import tileprof
from tileprof.api import backend
from timer import microseconds, random

_LLAMA = {"hidden_size": 4096, "intermediate_size": 14336, "num_key_value_heads": 8}
_QWEN = {"num_key_value_heads": 4, "head_dim": 128, "norm_topk_prob": True}
# The defaults of these classes are those of Qwen3-30B-A3B, and of the base sizes of the others.
CONFIGS = {
    "llama": partial(transformers.LlamaConfig, num_hidden_layers=4, vocab_size=256, **_LLAMA),
    "qwen3_moe": partial(transformers.Qwen3MoeConfig, num_hidden_layers=2, vocab_size=256, **_QWEN),
    "gpt2": partial(transformers.GPT2Config, n_layer=4),
    "bert": partial(transformers.BertConfig, num_hidden_layers=4),
}


class Case(NamedTuple):
    model: str
    tokens: int
    mode: str


CASES = [
    *(Case("llama", tokens, "compiled") for tokens in (1, 32, 2048)),
    Case("qwen3_moe", 32, "eager"),
    *(Case("qwen3_moe", tokens, "compiled") for tokens in (32, 8192)),
    *(Case("llama", tokens, "compiled, 4 bits") for tokens in (1, 16)),
    Case("gpt2", 8, "compiled"),
    Case("gpt2", 4096, "eager"),
    Case("bert", 4096, "compiled"),
]
_works: list[Callable[[], Any]] = []  # Of this process's case: torch's, and ours.


def in_four_bits(model: nn.Module) -> nn.Module:
    """Round the model's layers to int4 in groups of 128, and load a checkpoint of that."""
    tensors = model.state_dict()
    for name, layer in model.named_modules():
        if isinstance(layer, nn.Linear):
            groups = tensors.pop(f"{name}.weight").unflatten(1, (-1, 128))
            scales = groups.abs().amax(-1, keepdim=True) / 7
            codes = (groups / scales).round()
            groups.copy_(codes * scales)
            low, high = (codes + 8).byte().view(len(codes), -1, 2).unbind(-1)
            tensors[f"{name}.weight_packed"] = (low | high << 4).view(torch.int32)
            tensors[f"{name}.weight_scale"] = scales[..., 0]
    weights = {"num_bits": 4, "symmetric": True, "strategy": "group", "group_size": 128}
    config = copy.deepcopy(model.config)
    config.architectures = [type(model).__name__]
    config.quantization_config = {
        "quant_method": "compressed-tensors",
        "format": "pack-quantized",
        "config_groups": {"all": {"targets": ["Linear"], "weights": weights}},
    }
    with TemporaryDirectory() as folder:
        config.save_pretrained(folder)
        save_file(tensors, f"{folder}/model.safetensors")
        return tileprof.from_pretrained(folder, device=model.device)


def prepare(case: Case) -> None:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    torch.cuda.set_stream(torch.cuda.Stream())
    config = CONFIGS[case.model](use_cache=False)
    with torch.device("cuda"):
        theirs = transformers.AutoModel.from_config(config, dtype=torch.bfloat16).eval()
    if "4 bits" in case.mode:
        ours = in_four_bits(theirs)
    else:
        ours = copy.deepcopy(theirs, {id(x): x for x in theirs.parameters()})
        if case.mode == "eager" or "moe" in case.model:
            tileprof.patch(ours)
    if "compiled" in case.mode:
        theirs, ours = torch.compile(theirs), torch.compile(ours, backend=backend)
    length = 1 if case.tokens <= 32 else min(2048, config.max_position_embeddings)
    x = random(case.tokens // length, length, config.hidden_size)
    _works[:] = [lambda f=f: f(inputs_embeds=x).last_hidden_state for f in (theirs, ours)]
    expected, found = (work().float() for work in _works)
    # A router may send a few tokens elsewhere.
    assert ((found - expected).norm(dim=-1) / expected.norm(dim=-1)).median() < 0.05
    microseconds(_works, False)  # Capturing may take other paths, which compile too.


def measure(case: Case) -> dict[str, Any]:
    theirs, ours = microseconds(_works, case.tokens > 32)
    calls = max(2, round(20_000 / theirs))

    def on_the_host(work: Callable[[], Any]) -> float:
        return timeit.timeit(
            lambda: ([work() for _ in range(calls)], torch.cuda.synchronize()), number=1
        )

    rounds = [[*map(on_the_host, _works)] for _ in range(9)]
    times = {"torch, us": theirs, "tileprof, us": ours, "in a graph": theirs / ours}
    return {**case._asdict(), **times, "without": statistics.median(a / b for a, b in rounds)}


def main(cases: Sequence[Case]) -> None:
    pools = [ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) for _ in cases]
    for prepared in [pool.submit(prepare, case) for pool, case in zip(pools, cases, strict=True)]:
        prepared.result()
    rows = [pool.submit(measure, case).result() for pool, case in zip(pools, cases, strict=True)]
    print(f"Ratios of speed on {torch.cuda.get_device_name()}")
    print(pd.DataFrame(rows).round(3).to_string(index=False))


if __name__ == "__main__":
    main([case for case in CASES if case.model in (sys.argv[1:] or CONFIGS)])
