"""Running on many processes and machines."""
