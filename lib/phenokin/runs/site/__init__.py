"""Build the book and render it as a static site."""
