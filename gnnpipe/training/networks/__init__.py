"""Gradient descent on streamed batches, and the trainers of the networks that take nodes and edges."""
