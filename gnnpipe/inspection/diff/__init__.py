"""Finds the differences between two runs or two dumps, for `gnnpipe diff`."""
