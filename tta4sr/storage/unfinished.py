"""Keeps a run with other options from discarding the work that an interrupted one had finished."""

from dataclasses import dataclass
from typing import Any

from tta4sr.errors import InputError
from tta4sr.storage import files
from tta4sr.storage.locations import join

_FILE = "options.json"  # in the partial folder


@dataclass(frozen=True)
class WorkGuard:
    # By flag name. Inputs go by location: once one is replaced, its work cannot be resumed anyway.
    options: dict[str, Any]
    finished: str  # a wildcard for the files in `Staging.work` that are worth keeping
    force: bool | None = None  # None if the command has no --force

    @property
    def texts(self) -> dict[str, str]:
        return {name: str(value) for name, value in self.options.items()}

    def write(self, partial: str) -> None:
        files.write_json(join(partial, _FILE), {"options": self.texts, "finished": self.finished})


def check_may_discard(partial: str, folder: str, guard: WorkGuard | None) -> None:
    if (guard and guard.force) or not files.exists(file := join(partial, _FILE)):
        return
    earlier, now = files.read_json(file), guard.texts if guard else {}
    before = earlier["options"]
    changed = [name for name in before | now if before.get(name) != now.get(name)]
    if changed and files.matching(partial, [f"*/work/{earlier['finished']}"]):
        cause = "another command"
        if name := next((name for name in changed if name in before and name in now), None):
            flag, value = "--" + name.replace("_", "-"), before[name]
            is_showable = len(value) <= 200 and value not in ("None", "True", "False")
            cause = f"a run with {flag} {value}" if is_showable else f"a run with another {flag}"
        remedy = "add --force" if guard and guard.force is not None else f"delete {partial}"
        raise InputError(
            f"{folder} has the unfinished work of {cause}; run that again to resume it, change "
            f"--out, or {remedy} to discard it"
        )
