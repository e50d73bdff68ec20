"""Decides whether a sweep's best policy helps, and words the verdict."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tta4sr.analysis.metrics import MAIN_METRIC, Gain, Grouping
from tta4sr.analysis.results import Key, Results
from tta4sr.policy.text import NONE, Policy

_BASELINES = {"bestsellers": "Recent bestsellers", "buy again": "Buy-again lists"}


@dataclass(frozen=True)
class Verdict:
    """Decided on validation users that the search never saw, so picking the best of many settings
    cannot pass for a gain."""

    winner: Policy
    gain: Gain
    users: int
    over_evidence: Gain | None  # what the model adds to the evidence alone
    is_replay: bool = False  # then `users` counts the requests of the later half of validation

    @classmethod
    def judge(
        cls,
        winner: Policy,
        held_back: dict[Policy, np.ndarray],
        evidence: Policy | None = None,
        grouping: Grouping | None = None,
    ) -> Self:
        grouping = grouping or Grouping()
        gain = grouping.gain(held_back[winner], held_back[NONE])
        cases = grouping.values(held_back[NONE])
        over_evidence = None
        if evidence and winner.evidence and winner.views:
            over_evidence = grouping.gain(held_back[winner], held_back[evidence])
        return cls(winner, gain, len(cases), over_evidence, is_replay=grouping.sizes is not None)

    @property
    def helps(self) -> bool:
        return self.gain.low > 0

    @property
    def chosen(self) -> Policy:
        return self.winner if self.helps else NONE

    @property
    def _held_back(self) -> str:
        return "later validation requests" if self.is_replay else "held-back validation users"

    def sentences(self, test: Results, roles: dict[str, Policy]) -> list[str]:
        """The verdict first, then where the gain comes from."""

        def on_test(policy: Policy, over: Policy = NONE) -> str:
            gain = test.gain(policy, over, MAIN_METRIC)
            return f"{gain}, 95% interval {gain.interval}"

        sentences = [self._headline(test)]
        if paper := roles.get("paper"):
            sentences.append(f"The paper's best, {paper}, changes test N@10 by {on_test(paper)}.")
        if (views := roles.get("views", paper)) and views != paper:
            sentences.append(
                f"The best views alone, {views}, change test N@10 by {on_test(views)}."
            )
        if "control" in roles:
            change = on_test(roles["control"])
            sentences.append(
                f"A popularity prior with no views, the control, changes test N@10 by {change}."
            )
        sentences += [
            f"{name}, with no model, reach {test.values(roles[role]).mean():.4f}."
            for role, name in _BASELINES.items()
            if role in roles
        ]
        if self.helps and self.over_evidence:
            alone = test.values(roles["evidence"]).mean()
            adds = "adds" if self.over_evidence.low > 0 else "adds nothing measurable"
            sentences.append(
                f"Evidence from the log, with no model, reaches {alone:.4f}. On the "
                f"{self._held_back} the model {adds} to it ({self.over_evidence.interval})."
            )
            if (plain := roles.get("blend without views", self.chosen)) != self.chosen:
                sentences.append(
                    f"Within the blend, views change it by {on_test(self.chosen, plain)}."
                )
        return sentences

    def on_retraining(self, test: Results, alone: Key, with_policy: Key, date: str) -> str:
        """What a model retrained up to `date` would add, alone and under the chosen policy."""
        reaches = f"Retrained on {date}, the model alone reaches {test.values(alone).mean():.4f}"
        if self.chosen == NONE:
            gain = test.gain(alone, NONE)
            return f"{reaches}: retraining adds {gain}, 95% interval {gain.interval}."
        reaches += f", against {test.values(self.chosen).mean():.4f} for the chosen policy."
        if not self.chosen.views:
            return f"{reaches} That policy has no model in it, so retraining adds nothing to it."
        gain = test.gain(with_policy, self.chosen)
        return f"{reaches} Under that policy, retraining adds {gain}, 95% interval {gain.interval}."

    def _headline(self, test: Results) -> str:
        gain = test.gain(self.chosen, NONE, MAIN_METRIC)
        if not self.helps:
            reason = (
                "no policy beat it in the search"
                if self.winner == NONE
                else f"the gain of the best policy did not hold on {self.users:,} "
                f"{self._held_back} ({self.gain.value:+.4f}, 95% interval {self.gain.interval})"
            )
            return f"Keep none: {reason}. Test N@10 stays {gain.baseline:.4f}."
        if not self.chosen.evidence:
            finding = "TTA helps this model"
        elif not self.chosen.views:
            finding = "Evidence from the log, with no model, beats this model"
        elif any(part.name != "none" for part in self.chosen.views):
            finding = "A blend of TTA and evidence from the log helps this model"
        else:
            finding = "Evidence from the log, with no views, helps this model"
        if gain.low <= 0:
            finding += " on validation, but the test does not confirm it"
        seconds = test.seconds[self.chosen]
        return (
            f"{finding}: test N@10 goes from {gain.baseline:.4f} to "
            f"{gain.baseline + gain.value:.4f}, a gain of {gain}, 95% interval {gain.interval}, at "
            f"{seconds / test.seconds[NONE]:.1f} times the scoring time "
            f"({1000 * seconds / test.counts['requests']:.2f} ms per request)."
        )
