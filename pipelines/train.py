#!/usr/bin/env python3
"""`tta4sr train` as a Ray job: ray job submit -- pipelines/train.py --dataset D --out M"""

import sys

from tta4sr.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
