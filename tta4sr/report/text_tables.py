"""A run's figures as tables for a terminal. No figure is cut short, and no line is too long."""

from collections.abc import Mapping, Sequence
from typing import Any

from tta4sr.evaluation.metrics import MAIN_METRIC, Gain, label, table_metrics, unit_of
from tta4sr.policy.text import NONE, Policy
from tta4sr.report.roles import BASELINES, Role, short_names

Row = dict[str, Any]
Columns = dict[str, list[str]]  # each header -> its cells

WIDTH = 100
_GAP = "  "
_MOST_ROWS = 6
# The rows of a sweep's screen, in the order in which they get a place.
_LEADING = Role.NONE, Role.CHOSEN, Role.REJECTED, Role.VIEWS, Role.PAPER
_FURTHER = Role.KEPT_CURRENT, Role.EVIDENCE, Role.PRIORS, Role.CONTROL


def verdict_table(run: Mapping[str, Any]) -> str:
    """The model, the choice, what views do alone, and the choice's plainest rivals."""
    by_role = {role: row for row in run["policies"] for role in row["roles"]}
    plain = sorted(by_role.keys() & {*BASELINES}, key=lambda role: -by_role[role][MAIN_METRIC])
    roles = [role for role in (*_LEADING, *plain[:1], *_FURTHER) if role in by_role]
    rows = [*{by_role[role]["policy"]: by_role[role] for role in roles}.values()][:_MOST_ROWS]
    choice = run["summary"]["choice"]
    names = [
        _described(row, choice) or name for row, name in zip(rows, short_names(rows), strict=True)
    ]
    title = f"{run['counts']['requests']:,} test {unit_of(run)}"
    return "\n".join(tabulate(title, names, _main_columns(rows) | _gain_columns(rows, str(NONE))))


def _described(row: Row, choice: str) -> str | None:
    """The rows that a reader must know without the report, by what they are made of."""
    policy, is_chosen = Policy.parse(row["policy"]), Role.CHOSEN in row["roles"]
    if policy == NONE:
        return "chosen: " * is_chosen + "the model as it is"
    if not is_chosen:
        return f"the paper's best: {policy.parts[0].name}" if Role.PAPER in row["roles"] else None
    if choice in BASELINES:
        return f"chosen: {choice}"
    if len(policy.parts) == 1:
        return f"chosen: {short_names([{'policy': row['policy']}])[0]}"
    holds = {
        "kept current" if policy.scopes else "model": policy.uses_model,
        "views": policy.augments,
        "priors": any(part.is_model_table and not part.augments for part in policy.parts),
        "evidence": policy.evidence,
    }
    return f"chosen: {' + '.join(name for name, is_held in holds.items() if is_held)}"


def evaluation_tables(run: Mapping[str, Any]) -> str:
    """The main metric with its spread over seeds and its gain, and below that the other metrics."""
    rows, baseline = run["policies"], run["baseline"]
    spread = [f"{row['sd'][MAIN_METRIC]:.4f}" if "sd" in row else "" for row in rows]
    names, main = short_names(rows), _main_columns(rows) | ({"SD": spread} if any(spread) else {})
    main |= _gain_columns(rows, baseline)
    others = {label(m): _figures(rows, m) for m in table_metrics(run) if label(m) not in main}
    if any("similarity" in row for row in rows):
        others["similarity"] = _figures(rows, "similarity")
    others["seconds"] = [f"{row['seconds']:.1f}" for row in rows]
    tables = [*tabulate("policy", names, main), *tabulate("policy", names, others)]
    return "\n\n".join(tables)


def _main_columns(rows: list[Row]) -> Columns:
    return {label(metric): _figures(rows, metric) for metric in ("hit_at_10", MAIN_METRIC)}


def _gain_columns(rows: list[Row], baseline: str) -> Columns:
    if "gain" not in rows[0]:
        return {}
    gains = [row["policy"] != baseline and Gain(**row["gain"][MAIN_METRIC]) for row in rows]
    return {
        f"{label(MAIN_METRIC)} gain": [str(gain) if gain else "baseline" for gain in gains],
        "95% interval": [gain.interval if gain else "" for gain in gains],
    }


def _figures(rows: list[Row], key: str) -> list[str]:
    return [f"{row[key]:.4f}" if key in row else "" for row in rows]


def tabulate(title: str, names: Sequence[str], columns: Columns) -> list[str]:
    """One table, or more if the columns do not fit side by side. Each begins with the names."""
    first = _padded([title, *names], str.ljust)
    tables = [first]
    for header, cells in columns.items():
        column = _padded([header, *cells], str.rjust)
        if len(tables[-1][0] + _GAP + column[0]) > WIDTH:
            tables.append(first)
        tables[-1] = [line + _GAP + cell for line, cell in zip(tables[-1], column, strict=True)]
    return ["\n".join(map(str.rstrip, table)) for table in tables]


def _padded(cells: list[str], justify: Any) -> list[str]:
    return [justify(cell, max(map(len, cells))) for cell in cells]
