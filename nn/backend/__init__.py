"""The backend of `torch.compile`: Inductor, with the products on our kernels."""
