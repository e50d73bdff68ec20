#!/usr/bin/env python3
"""Prints a sweep's verdict, and fails unless the policy.json beside it may be served unattended.

python pipelines/verdict.py runs/sweep

After "keep the model" that policy is `none`, which may be served.
"""

import sys

from tta4sr import InputError, storage
from tta4sr.evaluation.metrics import MAIN_METRIC
from tta4sr.policy.stored import StoredPolicy
from tta4sr.report.run_folder import SWEEP


def check_verdict(folder: str) -> None:
    run = storage.read_manifest(folder, SWEEP)
    if "chosen" not in run:
        raise InputError(f"{folder} has no verdict; give the folder of a sweep")
    print(*run["verdict"], sep="\n")
    (row,) = [row for row in run["policies"] if row["policy"] == run["chosen"]]
    if run["summary"]["needs_replay"]:
        raise InputError(f"{folder} leaves the decision to a replay; prepare with --split replay")
    if row["gain"][MAIN_METRIC]["high"] < 0:  # earlier releases shipped such a policy
        raise InputError(f"the policy of {folder} lost to the model in its test; sweep again")
    if str(policy := StoredPolicy.read(folder).policy) != run["chosen"]:
        raise InputError(f"{folder} chose {run['chosen']}, but holds {policy}; sweep again")


if __name__ == "__main__":
    try:
        check_verdict(storage.resolve_input(sys.argv[1]))
    except InputError as error:
        sys.exit(f"error: {error}")
