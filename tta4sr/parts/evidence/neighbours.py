"""What the kinds share whose tables are each item's `neighbours`, and their `strengths`."""

from typing import Any

from tta4sr.parts.evidence.base import Evidence
from tta4sr.parts.evidence.forms import Recency, Voting


class NeighbourVotes(Evidence):
    takes_mean = False  # of the votes, so that long and short histories score on one scale

    def built_in_form(self, **settings: Any) -> Voting:
        recency = Recency(settings["decay"], sums_to_one=self.takes_mean)
        return Voting(recency, self.tables["neighbours"], self.tables["strengths"])
