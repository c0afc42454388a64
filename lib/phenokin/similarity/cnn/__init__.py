"""Internals of the two networks. TensorFlow is imported at the first fit or prediction."""
