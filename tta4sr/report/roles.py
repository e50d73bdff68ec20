"""The roles that a policy can have in a sweep, and how its row is then named and stored."""

import re
from enum import StrEnum
from typing import Any

from tta4sr.policy.text import part_texts


class Role(StrEnum):
    """The values are those of `roles` in metrics.json. One policy may have several.

    A sweep also makes up roles: "KIND alone" for a kind of evidence, and under --per-operator the
    name of each operator. So a dict by role has `str` keys.
    """

    NONE = "none"  # the model as it is
    BESTSELLERS = "bestsellers"
    BUY_AGAIN = "buy again"
    EVIDENCE = "evidence"  # a blend of evidence from the log, without the model
    PRIORS = "priors"  # the model with its own priors and cosines, which augment nothing
    FEWER_VIEWS = "fewer views"  # the next with a smaller m, if that would be chosen in its place
    OPERATOR = "operator"  # the best setting of any one operator
    VIEWS = "views"  # a blend of the model's parts, or the best operator if no view got a weight
    BLEND_WITHOUT_VIEWS = "blend without views"
    BLEND = "blend"  # the model, views and evidence
    KEPT_CURRENT = "kept current"  # its working copy, with weights for popular and seen items
    CURRENT_VIEWS = "kept current with views"
    CURRENT_BLEND = "kept current with evidence"
    TIME_VIEWS = "time views"  # the best setting of the operators that read times or kinds
    WITH_KINDS = "with kinds"  # the best of the above and the evidence, with parts for each kind
    WITH_TIMES = "with times"  # the same, and parts that read times
    PAPER = "paper"  # the best setting of the paper's operators
    CONTROL = "control"  # the model with a tuned preference for popular items
    CHOSEN = "chosen"
    REJECTED = "rejected"  # chosen on validation, but worse than the model on the test
    WITHOUT_TIMES = "without times"  # what a caller gets who sends only ids
    NIGHTLY = "nightly lists"  # what `recommend` writes at a refresh
    RETRAINED = "retrained"
    RETRAINED_WITH_POLICY = "retrained with policy"


ALONE = " alone"
BASELINES = Role.BESTSELLERS, Role.BUY_AGAIN
CONTEXT_ROLES = Role.TIME_VIEWS, Role.WITH_KINDS, Role.WITH_TIMES
# The roles that can be chosen, simplest first.
FINALIST_ROLES = (
    Role.NONE,
    *BASELINES,
    Role.EVIDENCE,
    Role.PRIORS,
    Role.FEWER_VIEWS,
    Role.OPERATOR,
    Role.VIEWS,
    Role.BLEND_WITHOUT_VIEWS,
    Role.BLEND,
    Role.KEPT_CURRENT,
    Role.CURRENT_VIEWS,
    Role.CURRENT_BLEND,
    *CONTEXT_ROLES,
)
STORED_ROLES = *FINALIST_ROLES, Role.PAPER, Role.CONTROL, Role.REJECTED
_OUTCOMES = Role.CHOSEN, Role.REJECTED, Role.WITHOUT_TIMES
_ALWAYS_NAMED = Role.BESTSELLERS, Role.CONTROL, Role.KEPT_CURRENT
_LONGEST_NAME = 36
_LABELS: dict[str, str] = {
    Role.CONTROL: "control: popularity prior",
    Role.PRIORS: "priors and cosines, a control",
    Role.VIEWS: "views alone",
    Role.EVIDENCE: "all evidence, no model",
}


def finalist_folder(role: str) -> str:
    """Where a policy of STORED_ROLES is, inside the sweep's folder."""
    return f"finalists/{role.replace(' ', '-')}"


def row_label(row: dict[str, Any]) -> str:
    """A short name for a row of metrics.json. A blend's text is too long for a table."""
    roles = row.get("roles", [])  # an evaluation's rows have none
    roles = [role for role in roles if role != Role.WITHOUT_TIMES or Role.CHOSEN not in roles]
    role = next((role for role in roles if role not in _OUTCOMES), "")
    name = row["policy"]
    if role.endswith(ALONE) or role in _ALWAYS_NAMED or (role and "+" in name):
        name = _LABELS.get(role, role)
    elif not role and roles:  # a baseline that is served with `retire`, unlike in its own row
        name = "baseline without dormant items"
    return name + "".join(f" ({outcome})" for outcome in _OUTCOMES if outcome in roles)


def short_names(rows: list[dict[str, Any]]) -> list[str]:
    """Names for a narrow table. Rows that would share one are numbered in their order."""
    names = [row_label(row).replace(row["policy"], _shortened(row["policy"])) for row in rows]
    return [
        f"{name[: _LONGEST_NAME - 4]} #{number}" if names.count(name) > 1 else name
        for number, name in enumerate(names, 1)
    ]


def _shortened(name: str) -> str:
    """Leaves out as little as will do: users' modules, then a blend's settings, then the end."""
    parts = [re.sub(r"^[\w.]*\.", "", part) for part in part_texts(name)]
    shorter, end = [name, "+".join(parts)], "..."
    if len(parts) > 1:
        shorter.append("+".join(part.partition(":")[0] for part in parts))
        end = f"... ({len(parts)} parts)"
    cut = shorter[-1][: _LONGEST_NAME - len(end)] + end
    return next((one for one in shorter if len(one) <= _LONGEST_NAME), cut)
