"""Runs the `loraloom` binary, and reads what a running server says of itself."""

import json
import os
import re
import secrets
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Json = dict[str, Any]

REFERENCE_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Every flag is also a variable, and one that is left in a shell must not change a figure unseen.
ENVIRONMENT = {name: text for name, text in os.environ.items() if not name.startswith("LORALOOM_")}


class Failure(Exception):
    """Its text says what went wrong, so it needs no traceback."""


def run(binary: Path, *words: object) -> list[Json]:
    """The JSON lines that a command prints. Its progress bars and errors go to the terminal."""
    command = [str(word) for word in (binary, *words)]
    done = subprocess.run(command, env=ENVIRONMENT, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        raise Failure(f"`{' '.join(command)}` ended with status {done.returncode}")
    return [json.loads(line) for line in done.stdout.splitlines()]


@dataclass(frozen=True)
class Server:
    url: str
    key: str
    pid: int
    seconds_to_ready: float

    def call(self, path: str, body: Json | None = None) -> str:
        headers = {"Authorization": f"Bearer {self.key}", "Content-Type": "application/json"}
        data = None if body is None else json.dumps(body).encode()
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with direct.open(urllib.request.Request(self.url + path, data, headers)) as reply:
                return str(reply.read().decode())
        except urllib.error.HTTPError as error:
            raise Failure(f"{path} answered {error.code}: {error.read().decode()}") from None

    def gauges(self, *names: str) -> list[float]:
        text = self.call("/metrics")
        found = [re.search(rf"^loraloom_{name}(?:{{.*}})? (\S+)$", text, re.M) for name in names]
        if not all(found):
            raise Failure(f"/metrics lacks one of {', '.join(names)}")
        return [float(match[1]) for match in found if match]

    def peak_resident_bytes(self) -> int:
        """Since the process began, as Linux counts them."""
        return self._status_bytes("VmHWM")

    def resident_bytes(self) -> int:
        return self._status_bytes("VmRSS")

    def _status_bytes(self, field: str) -> int:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return 1024 * int(re.findall(rf"{field}:\s*(\d+) kB", status)[0])


@contextmanager
def serve(binary: Path, model: str, data_dir: Path, *flags: object) -> Iterator[Server]:
    key = secrets.token_hex(16)
    words = [binary, "serve", "--model", model, "--data-dir", data_dir, "--port", 0, *flags]
    command = [str(word) for word in (*words, "--admin-key", key)]
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        with subprocess.Popen(
            command, env=ENVIRONMENT, stdout=subprocess.PIPE, stderr=log, text=True
        ) as process:
            try:
                lines = process.stdout or ()
                ready = next((line for line in lines if line.startswith("Listening on ")), None)
                if ready is None:
                    log.seek(0)
                    raise Failure(f"the server did not start:\n{log.read()[-2000:]}")
                yield Server(ready.split()[-1], key, process.pid, time.perf_counter() - start)
            finally:
                process.terminate()
