"""`tileprof.from_pretrained`: from a quantized checkpoint's folder to a model on our kernels."""
