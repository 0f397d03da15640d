"""A run as one HTML page, and its figures as PNG or PDF. Private."""
