"""Says in plain words what a policy does."""

from tta4sr.policy.text import NONE, Part, Policy


def policy_in_words(policy: Policy, role: str) -> str:
    if policy == NONE:
        return "Nothing changes: the model's own top 10 is served."
    retired = [f"It retires {part.words}." for part in policy.parts if part.name == "retire"]
    if role == "buy again":
        own = (
            "It lists what the user has had most often, then bestsellers. It never calls the model."
        )
        return " ".join([own, *retired])

    counted = [part for part in policy.evidence if part.name != "retire"]
    liked = {part.words for part in counted if part.weight > 0}
    asked = _listed([part for part in policy.parts if part.asks_model])
    derived = _listed([part for part in policy.parts if part.is_answer and not part.asks_model])
    counts = _listed([part for part in counted if part.words in liked])
    against = _listed([part for part in counted if part.words not in liked])
    if policy.augments:
        start = f"It combines the model's answers about {asked}."
    else:
        start = "It starts from the model's scores." if asked else "It never calls the model."
    sentences = [
        start,
        derived and f"From the model's weights it adds {derived}.",
        counts and f"From counts in the log it favours {counts}.",
        against and f"It marks down {against}.",
        *retired,
    ]
    return " ".join(filter(None, sentences))


def _listed(parts: list[Part]) -> str:
    *others, last = dict.fromkeys([part.words for part in parts] or [""])
    if len(others) > 1:
        return f"{'; '.join(others)}; and {last}"
    return f"{others[0]}, and {last}" if others else last
