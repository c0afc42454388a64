"""Deep patient similarity: embed visit sequences as vectors, and search their neighbors."""
