"""Explains what became of a particle, a track or a hit, for `gnnpipe explain`."""
