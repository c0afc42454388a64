"""Read files, workbooks and DataFrames as SQL tables of text."""
