"""Kernels that fit tracks and move hits between them."""
