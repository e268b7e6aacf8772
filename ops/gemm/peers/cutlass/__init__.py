"""NVIDIA's nvidia-cutlass-operators: the peer that takes our tile flags."""
