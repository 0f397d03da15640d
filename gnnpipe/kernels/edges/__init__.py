"""Kernels that build and select edges."""
