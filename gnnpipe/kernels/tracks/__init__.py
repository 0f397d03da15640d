"""Kernels that build tracks from scored edges."""
