"""Compares tracks and graphs with truth. Nothing here imports torch."""
