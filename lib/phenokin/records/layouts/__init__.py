"""One module for each layout, which maps its files to the plain tables. See `base.Layout`."""
