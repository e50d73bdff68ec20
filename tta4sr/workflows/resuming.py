"""Runs only the shards that an earlier attempt left unfinished, if its work can be trusted."""

from tta4sr import storage
from tta4sr.errors import InputError
from tta4sr.evaluation.shards import Job, Shard
from tta4sr.execution.executor import Executor
from tta4sr.workflows import console, progress


def run_unfinished(
    executor: Executor,
    title: str,
    job: Job,
    shards: list[Shard],
    marks: str,
    work: str,
    most_workers: int | None = None,
    counting: progress.Counting = progress.counting,
) -> None:
    """A shard is finished if it has a .json file in the folder `marks`."""
    finished = set(storage.list_files(marks, ".json"))
    left = [shard for shard in shards if shard.file(marks, ".json") not in finished]
    total = sum(shard.users for shard in shards)
    done = total - sum(shard.users for shard in left)
    if done:
        console.say(f"Resuming: {len(shards) - len(left)} of {len(shards)} shards are done.")
    if not left:
        return
    with counting(title, total) as show:
        show(done)
        for users in executor.run_shards(job, left, work, most_workers or len(left)):
            done += users
            show(done)


def check_unchanged(inputs: list[storage.Folder], work: str) -> None:
    """If another run has replaced an input, `work` may mix its two versions, and is deleted."""
    try:
        for opened in inputs:
            opened.check_unchanged()
    except InputError:
        storage.remove(work)
        raise
