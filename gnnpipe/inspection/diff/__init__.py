"""The differences between two runs or two dumps."""
