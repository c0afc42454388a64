"""Select patients, and assign their labels and index dates."""
