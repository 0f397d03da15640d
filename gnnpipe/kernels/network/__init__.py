"""Kernels that compute the line-graph network's inputs and messages."""
