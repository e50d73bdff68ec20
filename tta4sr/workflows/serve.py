"""`serve`: answers requests over HTTP, and swaps in each new policy that its folder gets."""

import math
import os
import signal
import socket
import time
from contextlib import suppress
from ipaddress import ip_address
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from tta4sr import storage
from tta4sr.backbones import card
from tta4sr.core.plugins import code_hashes
from tta4sr.errors import InputError
from tta4sr.options.serving import ServeOptions
from tta4sr.policy.stored import FORMAT, ITEM_TABLE
from tta4sr.workflows import console
from tta4sr.workflows.models import open_model

if TYPE_CHECKING:
    from tta4sr.inference.serving import Recommender
    from tta4sr.server.workers import Workers

_TOKEN = "TTA4SR_TOKEN"
_MOST_WORKERS = 8  # by default
_RETRY = 60  # seconds until a refused policy is tried again: the store may have been at fault


def run_server(options: ServeOptions) -> None:
    token = os.fsencode(os.environ[_TOKEN]).strip() if _TOKEN in os.environ else None
    if token == b"":
        raise InputError(f"{_TOKEN} is empty; set it to a secret, or unset it to serve without")
    source = _Source(options)

    import torch
    from joblib import cpu_count  # within any affinity, or limit of a container

    from tta4sr.server.workers import Workers

    torch.set_num_threads(1)  # a worker has one CPU, and a fork would lose further threads
    first, count = source.load(), options.workers or min(cpu_count(), _MOST_WORKERS)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # operators send it to reload, which is automatic
    listener = _listen(options.host, options.port)
    address, port = listener.getsockname()[:2]
    if not (token or ip_address(address).is_loopback):
        console.warn(f"anyone who can reach this host is answered; set {_TOKEN} to ask for a token")
    with TemporaryDirectory(prefix="tta4sr-") as scratch, suppress(KeyboardInterrupt):
        workers = Workers(listener, count, token, scratch)
        try:
            workers.serve(first)
            del first  # so that a swap frees it
            host = f"[{address}]" if ":" in address else address
            console.say(f"Serving at http://{host}:{port}/recommend with {count} worker(s).")
            while True:
                workers.supervise(options.check_every)
                source.follow(workers)
        finally:
            workers.stop()


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, TypeError) as error:  # the latter for a name that is no host's
        raise InputError(f"cannot listen: {error}; change --host or --port") from None


class _Source:
    """The folders of the model and the policy, and what they held when they were last read."""

    def __init__(self, options: ServeOptions) -> None:
        self._options = options
        self._served = self._tried = self._stamps()
        self._retry_at, self._has_items = math.inf, False
        self._code: dict[str, str] = {}  # users' own that has been imported -> its hash

    def follow(self, workers: "Workers") -> None:
        if (stamps := self._stamps()) == self._served:
            workers.refused.value, self._tried = False, stamps
            return
        if stamps == self._tried and time.monotonic() < self._retry_at:
            return
        self._tried = stamps
        try:
            recommender = self.load()
        except Exception as error:  # whatever is wrong with the new policy, the old one goes on
            workers.refused.value, self._retry_at = True, time.monotonic() + _RETRY
            console.warn(f"still serving the earlier policy: {' '.join(str(error).split())}")
            return
        workers.refused.value, self._served = False, stamps
        workers.serve(recommender)
        console.say(f"Serving the new policy in {self._options.policy}.")

    def load(self) -> "Recommender":
        """It is tried here, which also compiles the kernels once for all workers."""
        from tta4sr.inference.serving import Recommender

        options = self._options
        model = open_model(options.model) if options.model else None
        location = model.location if model else None
        recommender = Recommender.load(location, options.policy, force=options.force)
        stored = recommender.stored
        names = [part.name for part in stored.parts]
        names += [model.manifest["backbone"]] if model else []
        for name, found in code_hashes(names).items():
            if self._code.setdefault(name, found) != found:
                raise InputError(f"the code of {name} has changed; restart the server to load it")
        # It is the one table without a hash in policy.json, and a refresh never drops it.
        if self._has_items and stored.is_refreshed and not stored.item_table:
            raise InputError(f"{ITEM_TABLE} is missing; if that is meant, restart the server")
        recommender.try_out()
        self._has_items = bool(stored.item_table)
        return recommender

    def _stamps(self) -> list[list[object]]:
        """The model's too, since a policy for new weights may arrive before they do."""
        folders = (self._options.model, card.FORMAT), (self._options.policy, FORMAT)
        return [storage.stamps(given, kind) for given, kind in folders if given]
