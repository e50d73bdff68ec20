#!/usr/bin/env python3
"""`tta4sr refresh` as a Ray job."""

import sys

from tta4sr.cli import main

if __name__ == "__main__":
    main(["refresh", *sys.argv[1:]])
