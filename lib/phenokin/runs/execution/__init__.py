"""Execute chapters in Jupyter kernels, singly, in parallel or over a parameter grid."""
