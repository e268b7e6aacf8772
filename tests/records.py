"""Records of runs, written as torch's profiler and cuBLASLt write them."""

import json

COLUMNS = "A B D beta alpha batch_count bias d_transform scales fast_accum accum num_groups"
_USUAL = ("", "0", "none", "identity", "false")


def described(row):
    """A row of results in a few words, without what is usual."""
    usual = {"alpha": "1", "batch_count": "1", "accum": "f32", "D": row["A"].split(":")[0] + ":row"}
    names = (
        *COLUMNS.split()[2:],
        "lda",
        "ldb",
        "ldd",
        "scale_vec_size_k",
        "zero_points",
        "group_dim",
    )
    own = [f"{x}={row[x]}" for x in names if row[x] not in (*_USUAL, usual.get(x))]
    sizes = "x".join(row[x] for x in "mnk")
    return " ".join([f"{row['count']} of {sizes}", row["A"], row["B"], *own])


def op(name, tensors, start=0, length=5, number=0, dtype="c10::BFloat16", thread=1):
    """Each of `tensors` is its sizes and strides."""
    sizes, strides = zip(*tensors, strict=True)
    given = {"Input Dims": sizes, "Input Strides": strides, "Input type": [dtype] * len(sizes)}
    span = {"pid": 1, "tid": thread, "ts": start + 0.5, "dur": length}
    return {"cat": "cpu_op", "name": name, **span, "args": {"External id": number, **given}}


def mm(m, n, k, **more):
    return op("aten::mm", [([m, k], [k, 1]), ([k, n], [1, k])], **more)


def kernel(number, length, name="nvjet_tst_64x8_TNT"):
    given = {"External id": number, "correlation": number + 100}
    return {"cat": "kernel", "name": name, "ts": 0, "dur": length, "args": given}


def trace(*events):
    return json.dumps({"schemaVersion": 1, "traceEvents": events}).encode()


def layout(kind, rows, columns, more="", pitch=None):
    return f"type=R_{kind} rows={rows} cols={columns} ld={pitch or rows} {more}".strip()


def entry(a, b, d, compute="", beta=0, sums="32F", function="cublasLtMatmul", address=16):
    matrices = zip("ABCD", (a, b, d, d), strict=True)
    return (
        f"[2026-01-05 09:00:00][cublasLt][77][Trace][{function}] "
        + "".join(f"{name}=0X{address:X} {name}desc=[{x}] " for name, x in matrices)
        + f"computeDesc=[computeType=COMPUTE_{sums} scaleType=R_32F {compute}] algo=[algoId=21] "
        + f"workSpace=0X0 workSpaceSizeInBytes=0 beta={beta} outOfPlace=0 stream=0X0\n"
    )


def linear(m, n, k, compute="", kind="16BF", result="16BF", **more):
    """The entry of `torch.nn.Linear` for m tokens."""
    a, b, d = layout(kind, k, n), layout(kind, k, m), layout(result, n, m)
    return entry(a, b, d, f"transa=OP_T {compute}", **more)
