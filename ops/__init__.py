"""What can be profiled. Each operation is a folder that implements `protocol`."""
