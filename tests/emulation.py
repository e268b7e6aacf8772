"""What kernels would do with their arguments, computed on the CPU."""

import ctypes
from types import SimpleNamespace

import torch

from permute_emulation import emulate_direct, emulate_staged
from tileprof.ops.gemm.arguments import OPERANDS, PART_STEP
from tileprof.ops.gemm.packing.unpack import unpacked
from tileprof.ops.scalars import blank
from tileprof.ops.transpose.cast.reference import cast_transpose
from tileprof.ops.transpose.problem import CAST_OUTPUTS
from tileprof.ops.verify.buffers import torch_type

TRANSFORMS = {
    "identity": lambda x: x,
    "negate": lambda x: -x,
    "abs": abs,
    "square": lambda x: x * x,
    "relu": lambda x: x.clamp(min=0),
    "gelu": lambda x: x * (1 + torch.erf(x / 2**0.5)) / 2,
    "gelu_tanh": lambda x: x * (1 + torch.tanh(0.7978845608028654 * (x + 0.044715 * x**3))) / 2,
    "silu": lambda x: x / (1 + torch.exp(-x)),
}


GATES = {"swiglu": "silu", "geglu": "gelu_tanh"}


def strided(address, dtype, shape, strides):
    if 0 in shape:
        return torch.empty(shape, dtype=dtype)
    size = 1 + sum((extent - 1) * stride for extent, stride in zip(shape, strides, strict=True))
    memory = (ctypes.c_uint8 * (size * dtype.itemsize)).from_address(address)
    return torch.frombuffer(memory, dtype=dtype).as_strided(shape, strides)


def _view(address, dtype, shape, inner, pitch, stride):
    return strided(address, dtype, shape, (stride, pitch, 1) if inner else (stride, 1, pitch))


def _block_scales(kernel, args):
    """Of the kernel's A and B, for each of their elements."""
    (m, n, k, batch), blocks = args.shape, -(-args.shape.k // 128)
    tokens, features = (n, m) if kernel.swapped else (m, n)
    address, *steps = args.tensor("scale_a")
    of_a = _view(address, torch.float32, (batch, tokens, blocks), 0, *steps)
    address, *steps = args.tensor("scale_b")
    width, inner = (1, 0) if kernel.operands.scales_each_column else (128, 1)
    of_b = _view(address, torch.float32, (batch, -(-features // width), blocks), inner, *steps)
    both = (of_a, of_b.repeat_interleave(width, 1)[:, :features])
    return [x.repeat_interleave(128, 2)[..., :k] for x in both][:: -1 if kernel.swapped else 1]


def _emulate_groups(kernel, args):
    """Each group is a GEMM of its own, on a part of every tensor."""
    side, o = 1 - kernel.weights_side, kernel.operands
    ends = strided(args.tensor("offsets").address, torch.int32, (args.shape.batch,), (1,)).tolist()
    for group, (first, end) in enumerate(zip([0, *ends], ends, strict=False)):

        def part(name, ref, group=group, first=first):
            if not (x := o.named.get(name)):
                return ref
            if o.weights and name == "a":
                return ref._replace(address=ref.address + group * ref.stride)
            axis = 0 if name in "ab" else side
            step = x.varies[axis] and (1 if x.inner == axis or not x.is_matrix else ref.pitch)
            of_rows = 0 if name in ("ab"[1 - side], "scale_b") else first * step
            return ref._replace(address=ref.address + (group * ref.stride + of_rows) * x.dtype.size)

        if first < end:
            shape = args.shape._replace(**{"mn"[side]: end - first, "batch": 1})
            tensors = tuple(map(part, OPERANDS, args.tensors))
            _emulate_dense(kernel, args._replace(shape=shape, tensors=tensors))


def _emulate_k_groups(kernel, args):
    """The offsets are clamped, and an empty group has no terms."""
    ends = strided(args.tensor("offsets").address, torch.int32, (args.shape.batch,), (1,))
    ends = ends.clamp(0, args.shape.k).tolist()
    for group, (first, end) in enumerate(zip([0, *ends], ends, strict=False)):

        def part(name, ref, group=group, first=first):
            if not (x := kernel.operands.named.get(name)):
                return ref
            step = first * ref.pitch if name in ("a", "b") else group * ref.stride
            return ref._replace(address=ref.address + step * x.dtype.size)

        shape = args.shape._replace(k=max(0, end - first), batch=1)
        tensors = tuple(map(part, OPERANDS, args.tensors))
        _emulate_dense(kernel, args._replace(shape=shape, tensors=tensors))


def emulate_gemm(kernel, args):
    """What the kernel would do with these arguments, in f64."""
    ungrouped = _emulate_k_groups if kernel.operands.cuts_k else _emulate_dense
    (_emulate_groups if kernel.is_grouped else ungrouped)(kernel, args)


def _narrow_weights(kernel, args):
    (address, _, stride), (n, _, k, batch) = args.tensor("a"), args.shape
    form, activation = kernel.operands.weights, kernel.operands.epilogue.activation
    memory = strided(address, torch.uint8, (batch, form.bytes(n, k)), (stride, 1))
    return unpacked(form, memory, n, k, activation, torch.float64)


def _joined(kernel, args, first, dtype, pitch):
    second, third, ends = args.parts
    side, k = kernel.tile[kernel.weights_side], args.shape.k
    assert kernel.takes_parts
    assert kernel.is_gated or not any(end % side for end in ends)
    assert not any((x - first) % PART_STEP for x in (second, third or first))
    pieces = zip((first, second, third), (0, *ends), ends, strict=False)
    views = [_view(x, dtype, (1, end - start, k), 1, pitch, 0) for x, start, end in pieces if x]
    return torch.cat(views, 1)


def _emulate_dense(kernel, args):
    def view(name):
        if o.weights and name == "a":
            return _narrow_weights(kernel, args)
        operand, (address, pitch, stride) = o.named[name], args.tensor(name)
        shape, dtype = (
            (args.shape.batch, *kernel.extents(args.shape, name)),
            torch_type(operand.dtype),
        )
        if args.parts.second and name == "ab"[kernel.weights_side]:
            return _joined(kernel, args, address, dtype, pitch)
        if not operand.is_matrix:
            return strided(address, dtype, shape, (stride, *map(int, operand.varies)))
        return _view(address, dtype, shape, operand.inner, pitch, stride)

    o, epilogue = kernel.operands, kernel.operands.epilogue
    a, b = (TRANSFORMS[t](view(x)).double() for x, t in zip("ab", o.input_transforms, strict=True))
    if epilogue.scales == "block":
        a, b = (x * scales for x, scales in zip((a, b), _block_scales(kernel, args), strict=True))
    value = args.alpha * (a @ b.mT)
    if epilogue.scales in ("tensor", "row") and not o.weights:
        value *= view("scale_a").double() * view("scale_b")
    if o.c:
        value += args.beta * TRANSFORMS[epilogue.c_transform](view("c").double())
    if epilogue.bias != "none":
        value += view("bias").double()
    if epilogue.d_transform == "swiglu_clamped":
        pairs = (value.mT if kernel.swapped else value).unflatten(-1, (-1, 2))
        gate, up = pairs[..., 0].clamp(max=7), pairs[..., 1].clamp(-7, 7)
        value = gate / (1 + torch.exp(-1.702 * gate)) * (up + 1)
        value = value.mT if kernel.swapped else value
    elif epilogue.d_transform in GATES:
        gate, up = value.chunk(2, -2 if kernel.swapped else -1)
        value = TRANSFORMS[GATES[epilogue.d_transform]](gate) * up
    else:
        value = TRANSFORMS[epilogue.d_transform](value)
    d = o.d.dtype
    if d.size == 1:
        value = value.clamp(d.lowest, d.largest)
    view("d").copy_(value.round().long() if d.is_integer else value)


def emulate_transpose(kernel, args):
    dtype, shape = getattr(torch, f"int{8 * kernel.element_bytes}"), (args.batch, args.m, args.n)
    source = _view(args.source, dtype, shape, 1, args.source_pitch, args.source_stride)
    _view(args.target, dtype, shape, 0, args.target_pitch, args.target_stride).copy_(source)


def emulate_cast(kernel, args):
    shape, fp8 = (args.batch, args.m, args.n), torch_type(kernel.out_dtype)
    x = _view(args.x, torch_type(kernel.dtype), shape, 1, args.pitch, args.stride)
    scale = strided(args.scale, torch.float32, (), ()) if kernel.scales == "tensor" else None
    found = cast_transpose(x, fp8, kernel.scales, scale)
    for name, result in zip(CAST_OUTPUTS[kernel.scales], found, strict=True):
        is_scale = name.startswith("scale")
        packed = (result.mT if is_scale else result).flatten()
        strided(getattr(args, name), packed.dtype, packed.shape, (1,)).copy_(packed)


_TRANSPOSES = {"direct": emulate_direct, "staged": emulate_staged, "cast": emulate_cast}


def emulate(kernel, args):
    if hasattr(kernel, "variant"):
        _TRANSPOSES.get(kernel.variant, emulate_transpose)(kernel, args)
    else:
        emulate_gemm(kernel, args)


class EmulatedKernel:
    """Stands in for a loaded kernel and the DSL's runtime, and lists its launches."""

    function = None

    def __init__(self, kernel, launches):
        self.resident = 132 // getattr(kernel, "cluster_size", 1)
        types = {"Int32": ctypes.c_int32, "Int64": ctypes.c_int64, "Float64": ctypes.c_double}

        def run(function, addresses, count):
            at = iter(addresses)
            args = blank(kernel.argument_type, lambda x: types[x].from_address(next(at)).value)
            emulate(kernel, args)
            launches.append(SimpleNamespace(kernel=kernel, arguments=args))

        self.library, self.check = SimpleNamespace(CuteDSLRT_Function_Run=run), None
