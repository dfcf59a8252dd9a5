"""Runs `argosy run` in a folder of its own, as a user would, and finds what it printed, kept and left behind."""

import json
import os
import pty
import re
import select
import signal
import subprocess
import termios
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import yaml

from harness import controller, kube
from harness.kube import Object

# "docker" or "podman" under `e2e/engine`, and otherwise empty.
ENGINE = os.environ.get("ARGOSY_TEST_ENGINE", "")
TIMEOUT = 120.0
LOG_LINE = re.compile(r"^ *(\S.*?) *\| (.*)$", re.MULTILINE)
ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


def program() -> Path:
    return controller.our_controller().with_name("argosy").resolve()


def environment(folder: Path) -> dict[str, str]:
    """One that leads to no engine, cluster or proxy of this machine's own."""
    kept = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    for name in "ARGOSY_HOME", "DOCKER_CONTEXT", "CONTAINER_HOST", "CONTAINER_CONNECTION":
        kept.pop(name, None)
    no_engine = {} if ENGINE else {"DOCKER_HOST": "unix:///nonexistent/engine.sock"}
    return kept | no_engine | {"KUBECONFIG": str(folder / "no-kubeconfig")}


def docker(*arguments: str) -> str:
    assert ENGINE, "only the engine of e2e/engine may be asked"
    return subprocess.check_output(["docker", *arguments], text=True, timeout=TIMEOUT)


def logged(output: str, step: str | None = None) -> list[str]:
    """The log lines in the output, of one step or of all."""
    return [line for name, line in LOG_LINE.findall(output) if step in (None, name)]


@dataclass
class Ending:
    exit_code: int
    stdout: str
    stderr: str

    @property
    def workflow(self) -> Object:
        return dict(json.loads(self.stdout))

    @property
    def nodes(self) -> dict[str, Object]:
        """By display name."""
        return {node["displayName"]: node for node in self.workflow["status"].get("nodes", {}).values()}

    def phases(self, *names: str) -> list[str]:
        return [self.nodes[name]["phase"] for name in names]

    def log(self, step: str | None = None) -> list[str]:
        return logged(self.stderr, step)


@dataclass
class Running:
    process: subprocess.Popen[bytes]
    stdout: Path
    stderr: Path

    def until_logged(self, step: str) -> str:
        """The step's first line."""

        def probe() -> list[str]:
            has_ended = self.process.poll() is not None
            lines = logged(self.stderr.read_text(), step)
            assert lines or not has_ended, f"the run ended without a line from {step}"
            return lines

        return kube.until(f"a line from {step}", probe, TIMEOUT, interval=0.05)[0]

    def interrupt(self) -> None:
        """As Ctrl-C does, to the whole process group."""
        os.killpg(self.process.pid, signal.SIGINT)

    def wait(self, exit_code: int = 0) -> Ending:
        ending = Ending(self.process.wait(TIMEOUT), self.stdout.read_text(), self.stderr.read_text())
        assert ending.exit_code == exit_code, f"the exit status is {ending.exit_code}:\n{ending.stderr}"
        return ending


@dataclass
class Terminal:
    process: subprocess.Popen[bytes]
    descriptor: int
    received: bytes = b""

    def screen(self) -> str:
        """All that has been shown so far, without colours and cursor movements."""
        # Reading fails once the program has closed its end.
        with suppress(OSError):
            while select.select([self.descriptor], [], [], 0)[0] and (data := os.read(self.descriptor, 65536)):
                self.received += data
        return ESCAPE_SEQUENCE.sub("", self.received.decode(errors="replace"))

    def until_shown(self, pattern: str) -> None:
        def probe() -> bool:
            has_ended = self.process.poll() is not None
            is_shown = bool(re.search(pattern, self.screen()))
            assert is_shown or not has_ended, f"the run ended without showing {pattern}"
            return is_shown

        kube.until(f"{pattern} on the terminal", probe, TIMEOUT, interval=0.05)

    def type(self, keys: str) -> None:
        with suppress(OSError):
            os.write(self.descriptor, keys.encode())

    def wait(self, pressing: str = "") -> int:
        """The exit status. Until there is one, the keys are pressed again and again."""

        def has_ended() -> bool:
            self.type(pressing)
            self.screen()
            return self.process.poll() is not None

        kube.until("the end of the run", has_ended, TIMEOUT)
        return self.process.returncode


class Laptop:
    """The current folder of a test's runs."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.folder = root / "work"
        self.folder.mkdir()
        self.home = self.folder / ".argosy"
        self.environment = environment(root)
        self.is_host = not ENGINE
        self.flags: list[str] = []
        self.started: list[Running] = []
        self.terminals: list[Terminal] = []

    def write(self, name: str, *documents: Object) -> str:
        (self.folder / name).write_text(yaml.safe_dump_all(documents))
        return name

    def command(self, arguments: tuple[Object | str | Path, ...]) -> list[str]:
        """The objects among the arguments go in `workflow.yaml`, which is then the first path."""
        objects = [argument for argument in arguments if isinstance(argument, dict)]
        words = [str(argument) for argument in arguments if not isinstance(argument, dict)]
        paths = [self.write("workflow.yaml", *objects)] if objects else []
        return [str(program()), "run", *paths, *words, *self.flags, *(["--host"] if self.is_host else [])]

    def start(self, *arguments: Object | str | Path, output: str = "json") -> Running:
        stdout, stderr = (self.root / f"{len(self.started)}.{stream}" for stream in ("stdout", "stderr"))
        with stdout.open("w") as out, stderr.open("w") as err:
            process = subprocess.Popen(
                self.command((*arguments, "-o", output)),
                cwd=self.folder,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )
        self.started.append(Running(process, stdout, stderr))
        return self.started[-1]

    def run(self, *arguments: Object | str | Path, exit_code: int = 0, output: str = "json") -> Ending:
        return self.start(*arguments, output=output).wait(exit_code)

    def start_in_terminal(self, *arguments: Object | str | Path) -> Terminal:
        ours, theirs = pty.openpty()
        termios.tcsetwinsize(theirs, (40, 160))
        process = subprocess.Popen(
            ["setsid", "--ctty", *self.command(arguments)],
            cwd=self.folder,
            env=self.environment | {"TERM": "xterm"},
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
        )
        os.close(theirs)
        self.terminals.append(Terminal(process, ours))
        return self.terminals[-1]

    def runs(self) -> list[Path]:
        return sorted(path.parent for path in self.home.glob("runs/*/workflow.json"))

    def processes(self) -> list[int]:
        """Those of the steps that run with --host in this folder."""
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                is_here = (process / "cwd").readlink() == self.folder
                if is_here and b"ARGOSY_RUN=" in (process / "environ").read_bytes():
                    found.append(int(process.name))
        return found

    def left_by(self, uid: str) -> list[str] | list[int]:
        """The workflow's containers, running or not, or with --host the steps' processes."""
        if self.is_host:
            return self.processes()
        return docker("ps", "--all", "--quiet", f"--filter=label=argosy.io/run={uid}").split()

    def close(self) -> None:
        """Ends what a failed test left running, and prints what pytest then shows."""
        for running in self.started:
            running.process.kill()
            running.process.wait()
            print(running.process.args, running.stderr.read_text(), running.stdout.read_text()[-6000:], sep="\n")
        for terminal in self.terminals:
            terminal.process.kill()
            terminal.process.wait()
            print(terminal.process.args, terminal.screen()[-6000:], sep="\n")
            os.close(terminal.descriptor)
        for pid in self.processes():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
