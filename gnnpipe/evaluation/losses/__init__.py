"""Follows each particle through a run's dumps, to say where it was lost."""
