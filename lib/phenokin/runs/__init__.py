"""Run the book: parameters, the study file, chapters, sweeps and the site."""
