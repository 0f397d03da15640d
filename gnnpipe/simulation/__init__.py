"""Simulates labelled events for `gnnpipe simulate`. Nothing here is public."""
