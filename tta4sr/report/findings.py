"""Says where a sweep's gain comes from. A thing is credited only by its interval on the test."""

from dataclasses import dataclass

from tta4sr.evaluation.metrics import Gain
from tta4sr.evaluation.results import Key, Results
from tta4sr.policy.text import NONE, Policy
from tta4sr.report.choice import FEW_REQUESTS, Choice

BASELINE_NAMES = {"bestsellers": "recent bestsellers", "buy again": "buy-again lists"}
_MOSTLY_KNOWN = 0.8  # of the targets


def with_interval(gain: Gain) -> str:
    return f"{gain}, 95% interval {gain.interval}"


def by_sign(gain: Gain, better: str, unclear: str, worse: str) -> str:
    return better if gain.low > 0 else worse if gain.high < 0 else unclear


@dataclass(frozen=True)
class Findings:
    choice: Choice
    test: Results
    roles: dict[str, Policy]  # the test's rows, `chosen` among them, and after a veto `rejected`

    @property
    def chosen(self) -> Policy:
        return self.roles["chosen"]

    @property
    def cases(self) -> str:
        return "requests" if self.choice.is_replay else "users"

    @property
    def few_known(self) -> str | None:
        """The share of the test's targets that the model knows, if it is low enough to matter."""
        known = 1 - self.test.counts["unknown_targets"] / self.test.counts["targets"]
        return f"{known:.0%}" if known < _MOSTLY_KNOWN else None

    def gain(self, role: str, over: str = "none") -> Gain:
        return self.test.gain(self.roles[role], self.roles[over])

    def views_add(self, role: str) -> Gain | None:
        """Against the same kind of policy without views."""
        if not self.roles.get(role, NONE).augments:
            return None
        policy = self.roles[role]
        if policy.evidence and "blend without views" in self.roles:
            return self.gain(role, "blend without views")
        return self.gain(role, self.choice.best_of("priors"))

    def credits_views(self, role: str) -> bool:
        """They must also beat the best simpler policy, since a blend without them can be poor."""
        added = self.views_add(role)
        simpler = self.choice.best_of("evidence") if self.roles[role].evidence else "none"
        return bool(added and added.low > 0 and self.gain(role, simpler).low > 0)

    @property
    def credits_priors(self) -> bool:
        has_any = any(part.is_answer and not part.augments for part in self.chosen.parts)
        return has_any and "priors" in self.roles and self.gain("priors").low > 0

    @property
    def credits_evidence(self) -> bool:
        """Against the best that the model can do without the log, with views if the choice has."""
        rivals = ("priors", "operator", "views") if self.chosen.augments else ("priors",)
        return (
            bool(self.chosen.evidence) and self.gain("chosen", self.choice.best_of(*rivals)).low > 0
        )

    @property
    def model_adds(self) -> Gain | None:
        """To the evidence alone."""
        has_both = self.chosen.uses_model and self.chosen.evidence
        role = "chosen" if has_both else "blend without views"
        return self.gain(role, "evidence") if {role, "evidence"} <= self.roles.keys() else None

    def on_tta(self) -> str:
        """The answer to "does TTA help this model?", whatever is shipped."""
        if known := self.few_known:
            return (
                f"Views can reach only the {known} of the targets that the model knows, so this "
                f"says little about a freshly trained one. For this one: {self._on_views()}"
            )
        return self._on_views()

    def _on_views(self) -> str:
        alone = [role for role in ("operator", "views") if role in self.roles]
        role, beside = self.choice.chosen.role, self._beside_evidence()
        if not alone:
            answer = (
                "Only beside evidence from the log." if self._helps_beside else "Not measurably."
            )
            return f"{answer} {beside}" if beside else "No view was tried, or none earned a weight."
        if role not in alone:
            role = max(alone, key=lambda one: self.choice.score(self.choice.finalists[one]))
        gain = self.gain(role)
        if self.credits_views(role):
            is_confirmed = self.choice.gain(self.choice.finalists[role]).low > 0
            answer = "Yes." if is_confirmed else "Perhaps: on the test, but not on validation."
        elif self._helps_beside:
            answer = "Only beside evidence from the log."
        elif gain.low > 0:
            answer = "Not measurably more than the model's own priors and cosines do."
        elif gain.high < 0:
            answer = "No, it does harm."
        elif self.test.counts["requests"] < FEW_REQUESTS:
            answer = f"Too few {self.cases} to tell."
        else:
            answer = "Not measurably."
        figures = (
            f"With no log, the best views take N@10 from {gain.baseline:.4f} to {gain.reached:.4f} "
            f"(95% interval {gain.interval})."
        )
        controls = self._against_controls(role) if gain.low > 0 else None
        return " ".join(filter(None, [answer, figures, controls, beside]))

    @property
    def _helps_beside(self) -> bool:
        return {"evidence", "blend"} <= self.roles.keys() and self.credits_views("blend")

    def _beside_evidence(self) -> str | None:
        if not {"evidence", "blend"} <= self.roles.keys():
            return None
        added, effect = self.views_add("blend"), "add nothing measurable"
        if not added:
            effect = "earn no weight"
        elif self._helps_beside:
            effect = f"add {added.value:.4f}"
        elif added.high < 0:
            effect = "make it worse"
        return f"Beside evidence from the log, views {effect}."

    def _against_controls(self, role: str) -> str | None:
        """How much of that gain needs no views."""
        if self.choice.best_of("priors") == "priors":
            rest = self.gain(role, "priors")
            return (
                f"The model's priors and cosines, which augment nothing, reach "
                f"{rest.baseline:.4f}, so the views' part is {rest.value:+.4f} ({rest.interval})."
            )
        if "control" in self.roles and self.gain(role, "control").low <= 0:
            return "A tuned preference for popular items does about as well."
        return None

    def sentences(self) -> list[str]:
        """Each rival's test figure."""
        roles, sentences = self.roles, []
        paper, best = roles.get("paper"), roles.get("operator")
        rivals = {
            "paper": f"The paper's best operator, {paper},",
            "operator": f"The best of all operators, {best}," if best != paper else None,
            "views": "A blend of views" if roles.get("views") != best else None,
            "priors": "Adding only the model's own priors and cosines",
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
        if "evidence" in roles and (added := self.views_add("blend")):
            sentences.append(f"Within the blend, views change N@10 by {with_interval(added)}.")
        return sentences

    def on_retraining(self, alone: Key, with_policy: Key, date: str) -> str:
        """What a model retrained up to `date` would add, alone and under the chosen policy."""
        test, gain = self.test, self.test.gain(with_policy, self.chosen)
        reaches = f"Retrained on {date}, the model alone reaches {test.values(alone).mean():.4f}"
        if self.chosen == NONE:
            return f"{reaches}: retraining changes N@10 by {with_interval(gain)}."
        reaches += f", against {gain.baseline:.4f} for the chosen policy."
        if not self.chosen.uses_model:
            return f"{reaches} That policy has no model in it, so retraining adds nothing to it."
        return f"{reaches} Under that policy, retraining changes N@10 by {with_interval(gain)}."
