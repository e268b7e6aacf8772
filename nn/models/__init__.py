"""What `patch` and `from_pretrained` do with a model and its layers."""
