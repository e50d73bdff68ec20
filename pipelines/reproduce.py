#!/usr/bin/env python3
"""`tta4sr reproduce` as a Ray job."""

import sys

from tta4sr.cli import main

if __name__ == "__main__":
    main(["reproduce", *sys.argv[1:]])
