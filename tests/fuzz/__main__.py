"""python -m tests.fuzz logs|policies|lists [--seconds 600] [--seed 0]"""

import argparse
import logging
import sys
import time
import traceback
from collections import Counter
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.fuzz.targets import TARGETS, outcome

parser = argparse.ArgumentParser(usage=__doc__)
parser.add_argument("target", choices=TARGETS)
parser.add_argument("--seconds", type=float, default=600)
parser.add_argument("--seed", type=int, default=0, help="of the first case; each next one adds 1")
given = parser.parse_args()

logging.disable(logging.WARNING)
outcomes, deadline = Counter(), time.monotonic() + given.seconds
with TemporaryDirectory() as folder:
    for seed in count(given.seed):
        try:
            outcomes[outcome(given.target, seed, Path(folder))] += 1
        except KeyboardInterrupt:
            raise
        except BaseException:  # Polars' panics are no Exception
            outcomes["faults"] += 1
            print(f"seed {seed}:", traceback.format_exc(-4), flush=True)
        if time.monotonic() > deadline:
            break
print(dict(outcomes))
sys.exit(outcomes["faults"] > 0)
