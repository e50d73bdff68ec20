"""Says where a sweep's gain comes from. A thing is credited only by its interval on the test."""

from dataclasses import dataclass

from tta4sr.analysis.choice import Choice
from tta4sr.analysis.metrics import Gain
from tta4sr.analysis.results import Key, Results
from tta4sr.policy.text import NONE, Policy

BASELINE_NAMES = {"bestsellers": "recent bestsellers", "buy again": "buy-again lists"}


def with_interval(gain: Gain) -> str:
    return f"{gain}, 95% interval {gain.interval}"


def by_sign(gain: Gain, better: str, unclear: str, worse: str) -> str:
    return better if gain.low > 0 else worse if gain.high < 0 else unclear


@dataclass(frozen=True)
class Findings:
    choice: Choice
    test: Results
    roles: dict[str, Policy]  # the test's rows, `chosen` among them

    @property
    def chosen(self) -> Policy:
        return self.roles["chosen"]

    def gain(self, role: str, over: str = "none") -> Gain:
        return self.test.gain(self.roles[role], self.roles[over])

    def views_add(self, role: str) -> Gain | None:
        """Against the same kind of policy without views: `none`, or the best that has evidence."""
        if not self.roles.get(role, NONE).augments:
            return None
        finalists = self.choice.finalists
        plain = [finalists[r] for r in ("evidence", "blend without views") if r in finalists]
        if not (plain and self.roles[role].evidence):
            return self.gain(role)
        return self.gain(role, max(plain, key=self.choice.score).role)

    @property
    def model_adds(self) -> Gain | None:
        """To the evidence alone."""
        has_both = self.chosen.views and self.chosen.evidence
        role = "chosen" if has_both else "blend without views"
        return self.gain(role, "evidence") if {role, "evidence"} <= self.roles.keys() else None

    def on_tta(self) -> str:
        """The answer to "does TTA help this model?", whatever is shipped."""
        finalists = self.choice.finalists.values()
        if not (tried := [one for one in finalists if one.policy.augments]):
            return "It was not tried: no view in this space gave a result."
        answer = "It was tried only beside evidence from the log."
        if alone := [one for one in tried if not one.policy.evidence]:
            is_chosen = self.choice.chosen.role in (one.role for one in alone)
            best = self.choice.chosen if is_chosen else max(alone, key=self.choice.score)
            gain = self.gain(best.role)
            if self.choice.gain(best).low > 0:
                answer = by_sign(gain, "Yes.", "On validation, but not on the test.", "No.")
            else:
                answer = by_sign(gain, "Perhaps: on the test only.", "Not measurably.", "No.")
            answer += (
                f" Alone, the best views take N@10 from {gain.baseline:.4f} to {gain.reached:.4f}"
                f"{by_sign(gain, '', '', ', which is worse')} (95% interval {gain.interval})."
            )
            if (
                gain.low > 0
                and "control" in self.roles
                and self.gain(best.role, "control").low <= 0
            ):
                answer += " A tuned preference for popular items does about as well."
        if "evidence" in self.roles and "blend" in self.roles:
            added = self.views_add("blend") or Gain(0, 0, 0, 0)  # no view earned a weight
            effect = f"add {added.value:.4f}", "add nothing measurable", "make it worse"
            answer += f" Beside evidence from the log, views {by_sign(added, *effect)}."
        return answer

    def sentences(self) -> list[str]:
        """Each rival's test figure."""
        roles, sentences = self.roles, []
        paper, views = roles.get("paper"), roles.get("views")
        rivals = {
            "paper": f"The paper's best operator, {paper},",
            "views": views != paper and f"The best of all operators, {views},",
            "control": "A popularity prior with no views, the control,",
        }
        for role, name in rivals.items():
            if name and role in roles:
                sentences.append(f"{name} changes N@10 by {with_interval(self.gain(role))}.")
        for role, name in (BASELINE_NAMES | {"evidence": "evidence from the log"}).items():
            if role in roles:
                gain = self.gain(role)
                sentences.append(
                    f"With no model, N@10 is {gain.reached:.4f} for {name}: {with_interval(gain)}."
                )
        if added := self.model_adds:
            effect = by_sign(added, "improves it", "adds nothing measurable", "makes it worse")
            sentences.append(f"Added to the evidence, the model {effect}: {with_interval(added)}.")
        if added := self.views_add("blend"):
            sentences.append(f"Within the blend, views change N@10 by {with_interval(added)}.")
        return sentences

    def on_retraining(self, alone: Key, with_policy: Key, date: str) -> str:
        """What a model retrained up to `date` would add, alone and under the chosen policy."""
        test, gain = self.test, self.test.gain(with_policy, self.chosen)
        reaches = f"Retrained on {date}, the model alone reaches {test.values(alone).mean():.4f}"
        if self.chosen == NONE:
            return f"{reaches}: retraining changes N@10 by {with_interval(gain)}."
        reaches += f", against {gain.baseline:.4f} for the chosen policy."
        if not self.chosen.views:
            return f"{reaches} That policy has no model in it, so retraining adds nothing to it."
        return f"{reaches} Under that policy, retraining changes N@10 by {with_interval(gain)}."
