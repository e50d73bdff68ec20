"""The processes that answer requests, all on one listening socket.

They are forked from the process that loaded the policy, so they share its tables and its compiled
kernels. A worker has one policy for life: a new policy gets new workers, as in nginx, and so no
answer can mix two.
"""

import asyncio
import ctypes
import gc
import multiprocessing
import os
import signal
import socket
import time
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess

import uvicorn

from tta4sr.errors import warn
from tta4sr.inference.serving import Recommender
from tta4sr.server.routes import make_app
from tta4sr.server.status import Metrics, Status

_KEEP_ALIVE = 5  # seconds, after which an idle connection is closed
_DRAIN = 20  # seconds, for a stopped worker's last requests. Kubernetes allows 30
_FORK = multiprocessing.get_context("fork")


class Workers:
    def __init__(
        self, listener: socket.socket, count: int, token: bytes | None, scratch: str
    ) -> None:
        self._listener, self._count, self._token, self._scratch = listener, count, token, scratch
        self._running: list[BaseProcess] = []
        self._swaps = 0
        self.refused = _FORK.RawValue(ctypes.c_bool)

    def serve(self, recommender: Recommender) -> None:
        """Returns once the earlier workers have ended, so at most two policies are in memory."""
        self._recommender, self._swaps = recommender, self._swaps + 1
        gc.collect()  # or the new workers would keep a copy of the old tables alive
        for number in range(self._count):
            self._running.append(self._start(f"{self._swaps % 2}-{number}"))
        _drain(self._running[: -self._count])
        del self._running[: -self._count]

    def supervise(self, seconds: float) -> None:
        """Wait so long, or until a worker has died and been replaced."""
        if wait([worker.sentinel for worker in self._running], seconds):
            time.sleep(0.5)  # in case each new one dies at once too
        for number, worker in enumerate(self._running):
            if not worker.is_alive():
                warn(f"a worker ended with status {worker.exitcode}; starting another")
                self._running[number] = self._start(worker.name)

    def stop(self) -> None:
        self._listener.close()
        _drain(self._running)

    def _start(self, slot: str) -> BaseProcess:
        worker = _FORK.Process(target=self._work, args=[slot], name=slot)
        worker.start()
        return worker

    def _work(self, slot: str) -> None:
        for stop in signal.SIGINT, signal.SIGTERM:  # Uvicorn raises it again once it has drained
            signal.signal(stop, signal.SIG_DFL)
        gc.freeze()  # a collection would write to every shared object, and so copy it
        status = Status(self._recommender.stored, self.refused)
        metrics = Metrics(status, self._scratch, slot)
        config = uvicorn.Config(
            make_app(self._recommender, status, metrics, self._token),
            loop="uvloop",
            http="httptools",
            ws="none",
            lifespan="off",
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            timeout_keep_alive=_KEEP_ALIVE,
        )
        _Server(config).run([self._listener])


class _Server(uvicorn.Server):
    async def on_tick(self, counter: int) -> bool:
        """Also stop if the parent was killed, or this would hold the port with an ageing policy."""
        parent = multiprocessing.parent_process()
        return await super().on_tick(counter) or not (parent and parent.pid == os.getppid())

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Closing an open connection would lose a request that is on its way. So its next answer
        asks the client to close it, or else it times out as it always would.

        Uvicorn's `timeout_lame_duck` does that too, but goes on accepting, and waits its full time.
        """
        state, deadline = self.server_state, time.monotonic() + _KEEP_ALIVE
        state.lame_duck = True
        for server in self.servers:
            server.close()
        for connection in list(state.connections):
            connection.retire(within=0)
        await asyncio.sleep(0.05)  # for a connection that was accepted just now
        while state.connections and time.monotonic() < deadline:
            await asyncio.sleep(0.05)
        await super().shutdown()


def _drain(workers: list[BaseProcess]) -> None:
    deadline = time.monotonic() + _DRAIN
    for worker in workers:
        worker.terminate()
    for worker in workers:
        worker.join(max(deadline - time.monotonic(), 0))
        worker.kill()  # if a client has stalled in the middle of a request
        worker.join()
