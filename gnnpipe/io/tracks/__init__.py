"""The formats of found tracks."""
