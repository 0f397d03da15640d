"""The input formats."""
