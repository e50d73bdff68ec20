"""A search space, as a YAML file gives it."""

import itertools
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from tta4sr import limits
from tta4sr.config import read_yaml
from tta4sr.core.durations import DAY, roughly
from tta4sr.errors import InputError
from tta4sr.parts.registry import MODIFIERS, POSITIONS
from tta4sr.policy.text import Part, Policy

SHIPPED = {path.stem: str(path) for path in sorted(Path(__file__).with_name("spaces").iterdir())}
_EACH_KIND = re.compile(r"=\s*\*")


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Range(_Strict):
    """For Optuna. It gives whole numbers if the parameter takes only those."""

    start: float = Field(alias="from")
    to: float
    log: bool = False


Dimensions = dict[str, list[str] | str | Range]
_BARE = BeforeValidator(lambda given: {} if given is None else given)  # its default setting


class Space(_Strict):
    method: Literal["grid", "optuna"] = "grid"
    trials: int = Field(9, ge=1, le=limits.SETTINGS)  # per operator: Optuna and --per-operator
    operators: dict[str, Annotated[Dimensions | list[dict[str, str]], _BARE]] = {}
    curves: list[str] = []
    m: list[int] = Field([], max_length=limits.POLICY_PARTS)
    blend: list[str] = Field([], max_length=limits.POLICY_PARTS - 1)
    replay_blend: list[str] | None = Field(None, max_length=limits.POLICY_PARTS - 1)
    model_blend: list[str] = Field([], max_length=limits.POLICY_PARTS - 1)  # joins either of those

    @classmethod
    def read(cls, given: str) -> Self:
        """A shipped space's name, or a YAML file."""
        return cls.of(read_yaml(SHIPPED.get(given, given)), given)

    @classmethod
    def of(cls, content: dict[str, Any], source: str) -> Self:
        """Check everything that can be checked before any trial runs."""
        try:
            space = cls.model_validate(content)
            space._check()
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"][:2]))
            raise InputError(f"{source}: {where}: {first['msg']}") from None
        except InputError as error:
            raise InputError(f"{source}: {error}") from None
        return space

    def _check(self) -> None:
        if not (self.operators or self.blend or self.replay_blend or self.model_blend):
            raise InputError("give `operators`, `blend` or both")
        if sum(map(self.size, self.operators)) > limits.SETTINGS:
            raise InputError(f"it holds more than the limit of {limits.SETTINGS:,} settings")
        for name in self.operators:
            if not Part.of(name, {}).is_operator:
                raise InputError(f"{name} is no operator, so it belongs under `blend`")
            if not self.is_sampled(name):
                for policy in self.grid(name):
                    policy.check_needs_no_labels()
                    if policy.scopes:
                        raise InputError(f"{policy} adapts, so it belongs under `replay_blend`")
            elif (
                Part.of(name, {}).traits.takes_positions and POSITIONS.keys() & self.operators[name]
            ):
                Policy.parse(f"{name}:positions=fixed").check_needs_no_labels()
        for name in self.curves:
            if name not in self.operators:
                raise InputError(f"`curves` names {name}, which is not under `operators`")
        for m in self.m:
            Part.of("tmask_r", {"m": m})
        for space in self, self.for_replay(DAY, DAY):
            Policy(parts := tuple(space.blend_parts({}))).check_needs_no_labels()
            if len(parts) >= limits.POLICY_PARTS:
                raise InputError(f"a blend has over the limit of {limits.POLICY_PARTS - 1} parts")

    def only(self, is_kept: Callable[[Part], bool]) -> Self:
        """Without the other parts. Call `for_replay` first, if at all."""
        kept: dict[str, Any] = {
            field: [text for text in getattr(self, field) if is_kept(Part.parse(text))]
            for field in ("operators", "curves", "blend", "model_blend")
        }
        kept["operators"] = {name: self.operators[name] for name in kept["operators"]}
        return self.model_copy(update=kept)

    def for_replay(self, pace: int, period: int) -> Self:
        """With `replay_blend` as its blend, and durations in place of N*pace and N*period."""

        def duration(match: re.Match[str]) -> str:
            return roughly(float(match[1]) * {"pace": pace, "period": period}[match[2]])

        given = self.blend if self.replay_blend is None else self.replay_blend
        blend = [re.sub(r"(\d{1,9}(?:\.\d+)?)\*(pace|period)", duration, text) for text in given]
        return self.model_copy(update={"blend": list(dict.fromkeys(blend)), "replay_blend": None})

    def for_kinds(self, names: list[str]) -> Self:
        """With a part for each of these kinds of event in place of one with `=*`."""
        spelled = [str(MODIFIERS["kind"].spelling(name.replace("%", "%25"))) for name in names]

        def expanded(texts: list[str]) -> list[str]:
            each = (_EACH_KIND.sub(f"={name}", text) for name in sorted(spelled) for text in texts)
            return [*dict.fromkeys([*(t for t in texts if not _EACH_KIND.search(t)), *each])]

        fields = {field: expanded(getattr(self, field)) for field in ("blend", "model_blend")}
        return self.model_copy(update=fields)

    def size(self, name: str) -> int:
        given = self.operators[name]
        if isinstance(given, list):
            return len(given)
        if self.is_sampled(name):
            return self.trials
        return math.prod(len(values) for values in given.values() if isinstance(values, list))

    def is_sampled(self, name: str) -> bool:
        """Whether Optuna picks this operator's settings, which it does when it has a range."""
        given = self.operators[name]
        ranges = {} if isinstance(given, list) else _ranges(given)
        if ranges and self.method != "optuna":
            raise InputError(f"{name} has a range, which needs `method: optuna`")
        for key, span in ranges.items():
            Part.convert(name, key, span.start), Part.convert(name, key, span.to)
            if span.start > span.to or (span.log and span.start <= 0):
                raise InputError(f"{name}.{key}: `from` must be below `to`, and above 0 with `log`")
        return bool(ranges)

    def grid(self, name: str, budget: int | None = None) -> list[Policy]:
        """Every setting of an operator, or `budget` of them, evenly spread."""
        given = self.operators[name]
        if isinstance(given, dict):
            axes = [values if isinstance(values, list) else [values] for values in given.values()]
            given = [dict(zip(given, values, strict=True)) for values in itertools.product(*axes)]  # type: ignore[arg-type]
        policies = list(dict.fromkeys(Policy((Part.of(name, values),)) for values in given))
        if not policies:
            raise InputError(f"{name} has no setting to try")
        size = min(len(policies), budget or len(policies))
        return [policies[(2 * n + 1) * len(policies) // (2 * size)] for n in range(size)]

    def parts(self) -> list[Part]:
        """One part for each operator, and each part of a blend, that the space names."""
        return [*(Part.of(name, {}) for name in self.operators), *self.blend_parts({})]

    def blend_parts(self, tuned: dict[str, Policy]) -> list[Part]:
        """A bare operator name stands for its best setting in this sweep."""
        texts = [*self.model_blend, *self.blend]
        return [tuned[text].parts[0] if text in tuned else Part.parse(text) for text in texts]


def _ranges(dimensions: Dimensions) -> dict[str, Range]:
    return {key: span for key, span in dimensions.items() if isinstance(span, Range)}
