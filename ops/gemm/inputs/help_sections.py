"""The order of the flags in `tileprof gemm --help`."""

from ...flags.sections import KERNEL, PROBLEM, HelpSections

HELP_SECTIONS = HelpSections(
    common={
        PROBLEM: ("m", "n", "k", "A", "B", "C", "D", "alpha", "beta", "batch_count"),
        KERNEL: (
            *("cta_m", "cta_n", "cta_k", "stages", "schedule", "cluster_m", "cluster_n"),
            *("split_k_slices", "split_k_mode"),
        ),
    },
    further={
        "Fused bias and elementwise functions": (
            *("bias", "d_transform", "a_transform", "b_transform", "c_transform"),
        ),
        "Precision and quantization": (
            *("accum", "fast_accum", "scales", "scale_vec_size_k", "scale_vec_size_n"),
            "zero_points",
        ),
        "Grouped GEMM": ("num_groups", "group_sizes", "group_dim"),
        "Leading dimensions and data": ("lda", "ldb", "ldc", "ldd", "dist", "seed"),
        "More about the kernel": (
            *("op_class", "inst_m", "inst_n", "inst_k", "warps_m", "warps_n", "warps_k"),
            *("consumers", "swap_ab", "cluster_k", "raster_order", "swizzle_size"),
            *("smem_layout", "copy_bytes", "cta_batch", "use_pdl"),
        ),
    },
    compatible=("kernels", "problem_sizes"),
)
