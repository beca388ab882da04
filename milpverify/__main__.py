"""`python -m milpverify` is the `milpverify` command."""

import sys

from milpverify.cli import main

if __name__ == "__main__":
    sys.exit(main())
