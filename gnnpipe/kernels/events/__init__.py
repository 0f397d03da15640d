"""The kernels that bring events into one graph, and tell them apart again."""
