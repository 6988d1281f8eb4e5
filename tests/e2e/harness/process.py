"""A server process with a private directory and a log."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self

import psutil

from .net import Address, new_address
from .wait import wait_until

ROOT = Path(__file__).resolve().parents[3]

# The kernel tells a server when the thread that started it ends, so that none outlives a harness
# that was killed. They are all started from this thread, which lasts as long as the process.
_launcher = ThreadPoolExecutor(1)


def skewed_by(seconds: int) -> dict[str, str]:
    """The variables that set a process's clock ahead."""
    (library,) = Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1")
    return {
        "LD_PRELOAD": str(library),
        "FAKETIME": f"{seconds:+}",
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        "ASAN_OPTIONS": "verify_asan_link_order=0",
    }


def is_alive(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.NoSuchProcess):
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return False


def names_of(processes: Iterable[psutil.Process]) -> set[str]:
    """Of those that are still there: PostgreSQL's come and go."""
    names = set()
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            names.add(process.name())
    return names


class Service:
    """Can be stopped and started again on the same address and files. `with` starts and closes it.

    A subclass supplies command(), and is_ready() if an open port is not enough.
    """

    stop_signal: signal.Signals = signal.SIGTERM
    refuses_root = False

    def __init__(self, name: str, address: Address | None = None) -> None:
        self.name = name
        self.address = address or new_address()
        self.env: dict[str, str] = {}
        self.wrapper: list[str] = []  # a program that runs its command, such as prlimit
        self.directory = Path(tempfile.mkdtemp(prefix=f"sentinel-{name}-"))
        self.log_path = self.directory / "log"
        self.log_path.touch()
        self._process: subprocess.Popen[bytes] | None = None
        self._seen: set[psutil.Process] = set()
        self._setpriv = ["setpriv", "--pdeathsig=TERM"]
        if self.refuses_root and os.geteuid() == 0:
            shutil.chown(self.directory, "nobody")
            self._setpriv += ["--reuid=nobody", "--regid=nogroup", "--clear-groups"]

    def command(self) -> list[str]:
        raise NotImplementedError

    def is_ready(self) -> bool:
        return self.address.accepts()

    def write(self, name: str, text: str) -> Path:
        """Replaces a file in the service's directory, all at once."""
        draft = self.directory / f"{name}.new"
        draft.write_text(text)
        draft.chmod(0o644)
        return draft.replace(self.directory / name)

    def mount_first(self, script: str) -> None:
        """Gives it mounts of its own, which these shell commands make in its directory."""
        self.wrapper = ["unshare", "-rm", "sh", "-ec", f'{script}; exec "$@"', "sh"]

    def spawn(self, command: list[str]) -> "subprocess.Popen[bytes]":
        """Runs a command as the service's user, in its directory, writing to its log."""
        with self.log_path.open("ab") as log:
            return _launcher.submit(
                lambda: subprocess.Popen(
                    self._setpriv + command,
                    cwd=self.directory,
                    env=environment(self.env),
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
            ).result()

    def start(self, wait: bool = True) -> Self:
        assert not self.running, f"{self.name} is already running"
        self._process = self.spawn(self.wrapper + self.command())
        if wait:
            self.wait_ready()
        return self

    def wait_ready(self) -> None:
        wait_until(lambda: not self.running or self.is_ready(), f"{self.name} to be ready", 60)
        assert self.running, f"{self.name} exited with {self.wait()}:\n{self.log}"

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    @property
    def pid(self) -> int:
        assert self._process
        return self._process.pid

    @property
    def log(self) -> str:
        """Standard output and error of every run so far."""
        return self.log_path.read_text(errors="replace")

    def wait_log(self, text: str, count: int = 1) -> None:
        wait_until(lambda: self.log.count(text) >= count, f"{text!r} in the log of {self.name}")

    def children(self) -> list[psutil.Process]:
        """Its live descendants, such as a node's worker."""
        found = psutil.Process(self.pid).children(recursive=True) if self.running else []
        self._seen.update(found)
        return [child for child in found if is_alive(child)]

    def signal(self, number: int) -> None:
        """Signals the main process alone."""
        assert self._process
        self.children()  # so that close() can find any that this orphans
        self._process.send_signal(number)

    def pause(self) -> None:
        self._signal_all(signal.SIGSTOP)

    def resume(self) -> None:
        self._signal_all(signal.SIGCONT)

    def wait(self, timeout_s: float = 60) -> int:
        """Waits for it to exit, and returns the status: negative for a signal."""
        assert self._process
        return self._process.wait(timeout_s)

    def stop(self) -> int:
        """Asks it to exit, and returns the status."""
        self.resume()
        self.signal(self.stop_signal)
        return self.wait()

    def kill(self, children: bool = True) -> None:
        """SIGKILL. When this returns, the processes are gone."""
        if self._process:
            self.signal(signal.SIGSTOP)  # or it could start a child that we never hear of
            self.signal(signal.SIGKILL)
            self.wait()
        if children:
            self._signal_all(signal.SIGKILL)
            wait_until(lambda: not any(map(is_alive, self._seen)), f"{self.name} to die")
            self._seen.clear()

    def restart(self) -> None:
        self.stop()
        self.start()

    def close(self) -> None:
        """Ends whatever still runs, and removes the directory."""
        try:
            if self.running:
                self.stop()
        finally:
            self.kill()
            shutil.rmtree(self.directory)

    def __enter__(self) -> Self:
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_: object) -> None:
        self.close()

    def _signal_all(self, number: int) -> None:
        if self._process:
            self.signal(number)
        for child in self._seen:
            with contextlib.suppress(psutil.NoSuchProcess):
                child.send_signal(number)


def environment(extra: dict[str, str]) -> dict[str, str]:
    """Ours without the developer's own settings, with the folders where Debian puts servers."""
    env = {k: v for k, v in os.environ.items() if not k.startswith(("SENTINEL_", "PG"))}
    return env | {"PATH": f"{env['PATH']}:/usr/sbin:/sbin"} | extra


def exit_on_signals(status: int) -> None:
    """Makes Ctrl-C, SIGTERM and a hang-up unwind every `with`. A second cannot cut that short."""
    numbers = signal.SIGINT, signal.SIGTERM, signal.SIGHUP

    def leave(*_: object) -> None:
        for number in numbers:
            signal.signal(number, signal.SIG_IGN)
        sys.exit(status)

    for number in numbers:
        signal.signal(number, leave)
