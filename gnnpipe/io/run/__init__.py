"""A run's output folder: its records and dumps."""
