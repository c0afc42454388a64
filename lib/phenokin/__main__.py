"""``python -m phenokin`` is the ``phenokin`` command."""

import sys

from phenokin.cli import main

if __name__ == "__main__":
    sys.exit(main())
