#!/usr/bin/env python3
"""`tta4sr eval` as a Ray job. Without arguments it runs the demo."""

import sys

from tta4sr.cli import main

if __name__ == "__main__":
    main(["eval", *sys.argv[1:]] if sys.argv[1:] else ["demo"])
