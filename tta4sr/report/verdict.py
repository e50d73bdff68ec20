"""Words a sweep's decision for a reader who has not read the paper."""

from tta4sr.evaluation.metrics import Gain
from tta4sr.evaluation.results import Results
from tta4sr.policy.text import NONE, Policy
from tta4sr.report.choice import TOLERANCE, Choice
from tta4sr.report.findings import BASELINE_NAMES, Findings, by_sign, with_interval
from tta4sr.report.run_folder import finalist_folder

_MANY_TOO_NEW = 0.1  # of the targets


def headline(found: Findings, needs_replay: bool) -> str:
    advice, finding = _decision(found)
    start = "Run a replay before you decide. On this split," if needs_replay else f"{advice}:"
    return " ".join([f"{start} {finding}.", *_baselines_ahead(found)])


def _decision(found: Findings) -> tuple[str, str]:
    """What to do, and why."""
    won = "the policy beat the model on validation, but the test"
    if "rejected" in found.roles:
        gain = found.gain("rejected")
        figures = f"N@10 {gain.reached:.4f}, against the model's {gain.baseline:.4f}"
        return "Keep the model as it is", f"{won} finds it worse ({figures}), so it is rejected"
    if needed := found.choice.requests_needed:
        return "Keep the model for now", (
            f"there are too few {found.cases} to tell whether anything helps. Validation has "
            f"{len(found.choice.winner.held_back):,} to confirm a gain on, and about {needed:,} "
            "would do"
        )
    if found.chosen == NONE:
        return "Keep the model as it is", "nothing that was tried helps the model enough to ship"
    if found.gain("chosen").low <= 0:
        return "Ship with care", f"{won} does not confirm it"
    return "Ship the policy", _cause(found)


def _cause(found: Findings) -> str:
    """Only what has an interval above zero is named."""
    chosen, role, model = found.chosen, found.choice.chosen.role, found.model_adds
    if role in BASELINE_NAMES:
        return f"plain {BASELINE_NAMES[role]} beat this model"
    if not chosen.uses_model:
        beats = "evidence from the log beats this model"
        if not model:
            return beats
        effects = f"gains {model} on the test", "gains nothing measurable", "makes it worse"
        return f"{beats}, and adding the model {by_sign(model, *effects)}"
    if found.credits_views("chosen"):
        both = "TTA and evidence from the log both help this model"
        cause = both if found.credits_evidence else "TTA helps this model"
    elif found.credits_evidence:
        cause = "evidence from the log helps this model"
    elif found.credits_priors:
        cause = "its own priors and cosines help this model"
    else:
        cause = "it beats this model, though no one part of it does so measurably"
    if chosen.evidence and model and model.high < 0:
        return f"{cause}, but on the test the model makes the evidence worse"
    return cause


def _baselines_ahead(found: Findings) -> list[str]:
    sentences, choice = [], found.choice
    for role, name in BASELINE_NAMES.items():
        if role not in found.roles or role == choice.chosen.role:
            continue
        gain, beats_choice = found.gain(role), found.gain(role, "chosen").low > 0
        if gain.value <= 0:
            continue
        rivals = (
            "the model and the policy" if beats_choice and found.chosen != NONE else "the model"
        )
        sentences.append(
            f"Plain {name} {'beat' if gain.low > 0 else 'are level with'} {rivals} "
            f"(N@10 {gain.reached:.4f}, against the model's {gain.baseline:.4f})."
        )
        if beats_choice and not choice.finalists[role].can_win:
            folder = finalist_folder(role)
            sentences.append(f"This sweep could not choose them; they are stored in {folder}.")
    return sentences


def gain_in_words(found: Findings) -> str:
    sentences, counts = [_gain(found)], found.test.counts
    if known := found.few_known:
        sentences.append(
            f"The model knows only {known} of the test's targets, and misses the rest."
        )
    if (too_new := counts.get("too_new_targets", 0) / counts["targets"]) >= _MANY_TOO_NEW:
        sentences.append(
            f"No policy could list {too_new:.0%} of the targets, which were new since the last "
            "refresh."
        )
    return " ".join(sentences)


def _gain(found: Findings) -> str:
    hits, gain = found.test.gain(found.chosen, NONE, "hit_at_10"), found.gain("chosen")
    sizes, item = found.test.grouping.sizes, "The next item"
    if sizes is not None and sizes.max() > 1:
        item = "At least one of the next items"
    share = f"{item} is in the top 10 for {hits.reached:.1%} of {found.cases}"
    if found.chosen == NONE:
        return f"{share}. The ranking score, N@10, stays {gain.baseline:.4f}."
    return (
        f"{share}, {'up' if hits.value >= 0 else 'down'} from {hits.baseline:.1%}. "
        f"The ranking score, N@10, goes from {gain.baseline:.4f} to {gain.reached:.4f}: "
        f"{with_interval(gain)}."
    )


def reason(choice: Choice) -> str:
    """Why validation led to this choice."""
    winner, gain = choice.winner, choice.gain(choice.winner)
    cases = "later validation requests" if choice.is_replay else "held-back validation users"
    held_back = f"{len(winner.held_back):,} {cases}"
    if choice.is_confirmed and winner.policy != NONE:
        return (
            f"Validation's choice has the least to run of those within {TOLERANCE:.0%} of the "
            f"best, and it gained {with_interval(gain)}, on {held_back}."
        )
    if choice.is_confirmed:
        return f"On validation, the model alone is within {TOLERANCE:.0%} of the best policy."
    if winner.policy == NONE:
        return "No policy beat the model in the search."
    failed = f"The search's best policy was not confirmed on {held_back}: {with_interval(gain)}."
    if len(choice.leaders) > 1:
        failed += (
            f" {len(choice.leaders)} policies shared that check, so each needed a "
            f"{choice.confidence:.1%} interval above zero."
        )
    return failed


def nightly_in_words(gain: Gain, role: str) -> str:
    """`gain` is over the model's own nightly lists, and `role` that of the finalist they use."""
    score = (
        "`recommend` makes its lists at a refresh, so they miss the user's later events, and new "
        f"users. They score N@10 {gain.reached:.4f}"
    )
    if role == "none":
        return f"{score} with the model alone, which they use since nothing did better for them."
    other = f", with `{finalist_folder(role)}`, which does best for them and is the one it uses"
    return (
        f"{score}{'' if role == 'chosen' else other}. The model's would score {gain.baseline:.4f}."
    )


def latency_in_words(test: Results, chosen: Policy) -> str:
    own, plain = (f"{1000 * test.latencies[policy]:.2f} ms" for policy in (chosen, NONE))
    against = "" if chosen == NONE else f", against {plain} for the model alone"
    device = "a GPU" if test.device == "cuda" else "a CPU"
    return f"{own} for one request{against} (the median during the test, on {device})."
