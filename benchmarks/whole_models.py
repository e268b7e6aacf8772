"""Times transformers' models with and without tileprof, in the same mode. It needs a Hopper GPU.

The models have random bf16 weights, a few blocks, and no head or cache. Up to 32 tokens are as many
sequences. Eager means `patch`. Compiled means the backend against Inductor, after `patch` if there
are experts. A training step is a forward and a backward pass, without an optimizer or a graph.
Each case has a process. All compile at once, and then take turns on the GPU.
"""

import copy
import multiprocessing
import statistics
import timeit
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import click
import torch
import transformers
from safetensors.torch import save_file
from torch import nn

import tileprof
from tileprof.api import backend
from timer import microseconds, random, save_rows

_LLAMA = {"hidden_size": 4096, "intermediate_size": 14336, "num_key_value_heads": 8}
_QWEN = {"num_key_value_heads": 4, "head_dim": 128, "norm_topk_prob": True}
LLAMA, QWEN, GPT2, BERT = "Llama-3-8B", "Qwen3-30B-A3B", "GPT-2", "BERT"
# The defaults of these classes are those of Qwen3-30B-A3B, and of the base sizes of the others.
CONFIGS = {
    LLAMA: partial(transformers.LlamaConfig, num_hidden_layers=4, vocab_size=256, **_LLAMA),
    QWEN: partial(transformers.Qwen3MoeConfig, num_hidden_layers=2, vocab_size=256, **_QWEN),
    GPT2: partial(transformers.GPT2Config, n_layer=4),
    BERT: partial(transformers.BertConfig, num_hidden_layers=4),
}


class Case(NamedTuple):
    model: str
    tokens: int
    mode: str
    trains: bool = False


CASES = [
    Case(LLAMA, 1, "eager"),
    *(Case(LLAMA, tokens, "compiled") for tokens in (1, 32, 2048)),
    *(Case(LLAMA, tokens, "compiled, 4 bits") for tokens in (1, 16)),
    Case(QWEN, 32, "eager"),
    *(Case(QWEN, tokens, "compiled") for tokens in (32, 8192)),
    Case(GPT2, 8, "compiled"),
    Case(GPT2, 4096, "eager"),
    Case(BERT, 4096, "compiled"),
    *(Case(model, 8192, mode, True) for model in (LLAMA, QWEN) for mode in ("eager", "compiled")),
]
# The rounds that count, and the seconds of a turn. The clock needs long ones at the power limit.
_BRIEF_TURNS, _LONG_TURNS = (25, 0.015), (5, 0.3)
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
    torch.set_grad_enabled(case.trains)
    torch.cuda.set_stream(torch.cuda.Stream())
    config = CONFIGS[case.model](use_cache=False)
    with torch.device("cuda"):
        plain = transformers.AutoModel.from_config(config, dtype=torch.bfloat16).train(case.trains)
    if "4 bits" in case.mode:
        ours = in_four_bits(plain)
    else:
        ours = copy.deepcopy(plain, {id(x): x for x in plain.parameters()})
        if case.mode == "eager" or case.model == QWEN:
            tileprof.patch(ours)
    models = [plain, ours]
    if "compiled" in case.mode:
        models = [torch.compile(plain), torch.compile(ours, backend=backend)]
    length = 1 if case.tokens <= 32 else min(2048, config.max_position_embeddings)
    x, grad = (random(case.tokens // length, length, config.hidden_size) for _ in range(2))
    leaves = [x.requires_grad_(), *plain.layers.parameters()] if case.trains else []

    def step(model: Any) -> Any:
        y = model(inputs_embeds=x).last_hidden_state
        return torch.autograd.grad(y, leaves, grad) if case.trains else y.flatten(0, 1)

    _works[:] = [partial(step, model) for model in models]
    pairs = zip(*(work() for work in _works), strict=True)  # Gradients, or each token's output.
    errors = torch.stack([(found - expected).norm() / expected.norm() for expected, found in pairs])
    assert errors.median() < (0.2 if case.trains else 0.05)  # A router may send a few elsewhere.
    if not case.trains:
        microseconds(_works, False)  # Capturing may take other paths, which compile too.
    torch.cuda.empty_cache()


def _seconds(work: Callable[[], Any], calls: int) -> float:
    def turn() -> None:
        for _ in range(calls):
            work()
        torch.cuda.synchronize()

    return timeit.timeit(turn, number=1) / calls


def _peak_bytes(work: Callable[[], Any]) -> int:
    torch.cuda.reset_peak_memory_stats()
    work()
    return torch.cuda.max_memory_allocated()


def measure(case: Case) -> dict[str, Any]:
    """Times are in microseconds. Those without a graph are by the host's clock."""
    row, is_long = case._asdict(), case.tokens > 32
    if case.trains:
        row["torch_bytes"], row["tileprof_bytes"] = map(_peak_bytes, _works)
    else:
        row["torch_graph"], row["tileprof_graph"] = microseconds(_works, is_long)
    count, turn = _LONG_TURNS if is_long else _BRIEF_TURNS
    calls = max(2, round(turn / _seconds(_works[0], 2)))
    _, *rounds = ([_seconds(work, calls) for work in _works] for _ in range(1 + count))
    middle = statistics.fmean if is_long else statistics.median  # The clock swings; hosts stall.
    row["torch"], row["tileprof"] = (1e6 * middle(x) for x in zip(*rounds, strict=True))
    torch.cuda.empty_cache()
    return row


@click.command(help=__doc__)
@click.option("--training", is_flag=True, help="Time training steps, and not forward passes.")
@click.option("--output", help="A CSV file for the rows.")
def main(training: bool, output: str | None) -> None:
    spawn = multiprocessing.get_context("spawn")
    pools = {case: ProcessPoolExecutor(1, spawn) for case in CASES if case.trains == training}
    for prepared in [pool.submit(prepare, case) for case, pool in pools.items()]:
        prepared.result()
    save_rows([pool.submit(measure, case).result() for case, pool in pools.items()], output)


if __name__ == "__main__":
    main()
