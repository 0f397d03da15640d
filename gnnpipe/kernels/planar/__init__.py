"""Kernels that fit tracks through planes, with or without a magnetic field."""
