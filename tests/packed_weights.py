"""Reads packed weights on the CPU, by the addresses and the arithmetic of a kernel's threads."""

import torch

from tileprof.ops.verify.buffers import torch_type


def _turned(words, turn):
    return ((words >> turn | words << 32 - turn) if turn > 0 else words << -turn) & 0xFFFFFFFF


def _floats(form, words, half):
    return (words >> 16 * half & 0xFFFF).short().view(torch_type(form.wide)).double()


def unpacked(form, memory, n, k):
    """Return one matrix as (n, k), with its columns in the packed order."""
    at, words = form.regions(n, k), memory.view(torch.int32).long() & 0xFFFFFFFF
    row, ks = torch.arange(n)[:, None], torch.arange(k)
    slab, pair, lower = row // 64, row % 64 // 16 * 8 + row % 8, row % 16 // 8
    thread, number = pair * 4 + ks % 8 // 2, ks // 8 * 2 + lower  # Of the thread's registers.
    word, which = number // len(form.registers), number % len(form.registers)
    stored = words[slab * at.slab_codes // 4 + word // 4 * 512 + thread * 4 + word % 4]
    raw = torch.zeros_like(stored)
    for i, register in enumerate(form.registers):
        for turn, mask in register.terms.items():
            raw |= _turned(stored, turn) & mask * (which == i)
    values, scales = _floats(form, raw, ks % 2), form.top_scale
    offsets = -form.offset * torch.where(
        lower > 0, *torch.tensor([form.unit(1), form.unit(0)], dtype=float)
    )
    if form.granule:
        line = (at.scales + slab * at.slab_scales + ks // form.line_k * form.line_bytes) // 4
        found = words[line + pair]
        found = torch.where(ks % form.line_k < form.granule, found, _turned(found, 8))
        scales = _floats(form, found & form.scale_bits[0] | form.scale_bits[1], lower)
        offsets = _floats(form, words[line + 32 + pair], lower) if form.has_zero_points else offsets
    rounded = ((values + offsets) * scales).float().to(torch_type(form.wide)).double()
    return rounded * memory.view(torch.float32)[at.factors // 4 + slab * 64 + pair * 2 + lower]
