"""The general kernels' accesses, made on the CPU by the kernels' own index arithmetic."""

import ctypes
import math

import numpy as np

from tileprof.ops.transpose.permute.places import Integers, StagedTile, end_count, source_offset

ARRAYS = Integers(least=np.minimum)
_UNWRITTEN = -1


def _bytes_at(address, count):
    return np.frombuffer((ctypes.c_uint8 * count).from_address(address), np.uint8)


def _gather(addresses, size):
    first = int(addresses.min())
    memory = _bytes_at(first, int(addresses.max()) + size - first)
    return memory[addresses[..., None] - first + np.arange(size)]


def _scatter(addresses, values):
    size, first = values.shape[-1], int(addresses.min())
    assert not (addresses % size).any()
    memory = _bytes_at(first, int(addresses.max()) + size - first)
    memory[addresses[..., None] - first + np.arange(size)] = values


def emulate_direct(kernel, args):
    numbers, size = np.arange(args.elements), kernel.unit_bytes
    sources = args.source + source_offset(ARRAYS, args.axes[: kernel.rank], numbers)
    assert not (sources % size).any()
    _scatter(args.target + size * numbers, _gather(sources, size))


def emulate_staged(kernel, args):
    """All blocks run at once, each a row of the arrays."""
    blocks = np.arange(math.prod(cut.tiles for cut in args.cuts[: kernel.rank]))[:, None]
    tile, size = StagedTile(ARRAYS, kernel, args, blocks), kernel.unit_bytes
    shared = np.full((len(blocks), kernel.shared_bytes), _UNWRITTEN, np.int16)

    def cells(offsets, where, count):
        assert (offsets[where] >= 0).all()
        assert not (offsets[where] % count).any()
        return where.nonzero()[0][:, None], offsets[where][:, None] + np.arange(count)

    def read(offsets, where):
        found = shared[cells(offsets, where, size)]
        assert (found != _UNWRITTEN).all()
        return found

    addresses, offsets, left = np.broadcast_arrays(*tile.load(np.arange(args.loads.extent)))
    exists = left > 0
    assert (addresses > args.source - 16).all()
    shared[cells(offsets, exists, 16)] = _gather(addresses[exists], 16)
    assert (shared != _UNWRITTEN).sum() == 16 * exists.sum(), "two loads share a place"
    vectors, exists = tile.store(np.arange(args.stores.extent))
    everywhere = np.full(vectors.memory.shape, True)
    exists = everywhere if exists is None else exists
    parts = [read(tile.element(vectors, i), everywhere) for i in range(kernel.vector)]
    _scatter(vectors.memory[exists], np.concatenate(parts, 1)[exists.flatten()])
    if kernel.is_ragged:
        ends, exists = tile.end(np.arange(end_count(kernel, args)))
        if exists.any():
            _scatter(ends.memory[exists], read(tile.element(ends), exists))
