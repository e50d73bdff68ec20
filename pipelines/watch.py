#!/usr/bin/env python3
"""Fails, with status 3, if `refresh` has found that a policy needs a new sweep.

python pipelines/watch.py policies/today
"""

import sys

from tta4sr import InputError, storage
from tta4sr.policy.stored import StoredPolicy

if __name__ == "__main__":
    try:
        watch = StoredPolicy.read(storage.resolve_input(sys.argv[1])).watch
    except InputError as error:
        sys.exit(f"error: {error}")
    if watch and watch.sweep_again:
        print(f"{sys.argv[1]} has stayed clearly below its judged N@10: sweep again")
        sys.exit(3)
