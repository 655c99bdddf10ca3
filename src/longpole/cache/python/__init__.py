"""Digests of Python code and values."""
