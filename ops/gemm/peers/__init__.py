"""Adapters for other libraries. Each imports its library, and torch, only when it runs."""
