"""The trainers of the track fits."""
