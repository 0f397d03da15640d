"""Summaries of a run or a dump, for `gnnpipe inspect`."""
