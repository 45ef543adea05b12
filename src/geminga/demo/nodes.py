"""Real processes, seen from outside: start them, signal them, ask them over HTTP."""

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import NamedTuple

from geminga.demo.waiting import PATIENCE_S, check, wait_until
from geminga.node.settings import ENVIRONMENT_PREFIX


class Reply(NamedTuple):
    status: int  # 0 if nobody answered.
    text: str


def environment(extra: Mapping[str, str] | None = None) -> dict[str, str]:
    """Without the user's own settings, which could name a cluster that matters."""
    kept = {key: text for key, text in os.environ.items() if not key.startswith(ENVIRONMENT_PREFIX)}
    return {**kept, **(extra or {})}


class Node:
    """A process that its `argv` starts again. It may begin life as a child of `geminga up`."""

    def __init__(
        self,
        argv: Sequence[str],
        log: Path,
        *,
        node_id: str = "",
        http_url: str = "",
        data_dir: Path | None = None,
        pid: int = 0,
        settings: Mapping[str, str] | None = None,
    ) -> None:
        self.argv = list(argv)
        self.log = log
        self.id = node_id
        self.http_url = http_url
        self.data_dir = data_dir
        self.pid = pid
        self.wanted = bool(pid)  # Whether it should be running.
        self.frozen = False
        self._settings = settings
        self._child: subprocess.Popen[bytes] | None = None

    def launch(self) -> None:
        with self.log.open("ab") as log:
            self._child = subprocess.Popen(
                self.argv,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=environment(self._settings),
            )
        self.pid, self.wanted, self.frozen = self._child.pid, True, False

    def start(self) -> None:
        if not (self.wanted and self.running):
            self.launch()
        self.wait_until_ready()

    def wait_until_ready(self) -> None:
        wait_until(lambda: self.require_running() and self.ready, f"{self.id} to be ready")

    def require_running(self) -> bool:
        if not self.running:
            check(False, f"{self.id} has ended: {self.log_text().strip()[-2000:]}")
        return True

    @property
    def ready(self) -> bool:
        return self.get("/readyz").status == 200

    @property
    def launched(self) -> bool:
        """Whether this process started it, rather than `geminga up`."""
        return self._child is not None

    @property
    def running(self) -> bool:
        if self._child:
            return self._child.poll() is None
        try:
            os.kill(self.pid, 0)
        except ProcessLookupError:
            return False
        return True

    def kill(self) -> None:
        self.end_with(signal.SIGKILL)

    def stop(self) -> int | None:
        return self.end_with(signal.SIGTERM)

    def end_with(self, number: signal.Signals) -> int | None:
        """Returns its exit status, unless it is a child of `up`, which alone learns that."""
        self.send_last(number)
        wait_until(lambda: not self.running, f"{self.id} to end after {number.name}")
        return self._child.returncode if self._child else None

    def send_last(self, number: signal.Signals) -> None:
        """Once it has been told to end, its pid may be another's, and is not used again."""
        if self.running if self._child else self.wanted:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)
                if self.frozen and number != signal.SIGKILL:
                    self.thaw()  # Or it could not act on the signal.
        self.wanted = False

    def freeze(self) -> None:
        os.kill(self.pid, signal.SIGSTOP)
        self.frozen = True

    def thaw(self) -> None:
        os.kill(self.pid, signal.SIGCONT)
        self.frozen = False

    def get(self, path: str) -> Reply:
        address = self.http_url.removeprefix("http://")
        try:
            with closing(HTTPConnection(address, timeout=PATIENCE_S)) as connection:
                connection.request("GET", path)
                response = connection.getresponse()
                return Reply(response.status, response.read().decode())
        except (OSError, HTTPException) as error:
            return Reply(0, str(error))

    def log_text(self) -> str:
        return self.log.read_text(errors="replace") if self.log.exists() else ""

    @property
    def broker_url(self) -> str:
        return f"pulsar://{self.id}"
