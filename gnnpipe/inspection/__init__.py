"""Looks into a finished run, by reading its dumps and running parts of it again. Only `load_dump` is public."""
