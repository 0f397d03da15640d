"""Compiling and launching kernels, and the array operations that they share. There is no physics here."""
