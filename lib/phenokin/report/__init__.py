"""Figures, tables and workbooks for publication, and the masking of small counts."""
