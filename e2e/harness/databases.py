"""Throwaway PostgreSQL and MariaDB servers. `e2e/install databases` installs the programs.

    with databases.started("postgresql") as server:
        Namespace("argo").apply(server.secret())
        own_controller({"persistence": {**server.settings(), "archive": True}})
        assert server.query("select count(*) from argo_archived_workflows") == [["0"]]

A server runs on its caller's network, so under `e2e/cluster exec` the controllers and Argo Server that run as processes
reach it. To let the lab's pods reach it too, start it with `host=LAB_NODE`.
"""

import os
import secrets
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from .controller import free_port
from .kube import Object, until

# The keys of Argo's settings.
KINDS = ("postgresql", "mysql")
LAB_NODE = "10.244.0.1"
NAME = "argo"
# The folder of MySQL's own programs, if they are to take the place of MariaDB's.
MYSQL = os.environ.get("ARGOSY_MYSQL")


def program(name: str) -> str:
    debians = sorted(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda folder: -float(folder.parent.name))
    found = shutil.which(name, path=os.pathsep.join([*map(str, debians), os.environ["PATH"], "/usr/sbin"]))
    if not found:
        raise SystemExit(f"{name} is missing: run `e2e/install databases`")
    return found


@dataclass
class Server:
    kind: str
    host: str
    folder: Path
    port: int = field(default_factory=free_port)
    password: str = field(default_factory=lambda: secrets.token_hex(8))
    process: subprocess.Popen[bytes] | None = None

    @property
    def secret_name(self) -> str:
        return f"database-{self.folder.name.rsplit('-', 1)[1].replace('_', '0')}"

    def secret(self) -> Object:
        """The Secret that `settings` names. It belongs in the controller's namespace."""
        data = {"username": NAME, "password": self.password}
        return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": self.secret_name}, "stringData": data}

    def settings(self) -> Object:
        """The part of `persistence` or `synchronization` that names this server."""
        server = {
            "host": self.host,
            "port": self.port,
            "database": NAME,
            "tableName": "argo_workflows",
            "userNameSecret": {"name": self.secret_name, "key": "username"},
            "passwordSecret": {"name": self.secret_name, "key": "password"},
        }
        return {self.kind: server}

    def query(self, sql: str) -> list[list[str]]:
        """Runs SQL, and returns its rows. A true value is `t` on PostgreSQL and `1` on MariaDB."""
        done = self._client(sql)
        if done.returncode:
            raise ChildProcessError(f"{sql}: {done.stderr}")
        return [line.split("\t") for line in done.stdout.splitlines()]

    def start(self) -> None:
        """Starts the server, also after `kill`, and waits until it answers."""
        data = self.folder / "data"
        if self.kind == "postgresql":
            options = [f"listen_addresses={self.host}", f"port={self.port}", "unix_socket_directories=", "fsync=off"]
            command = [program("postgres"), "-D", str(data), *(f"--{option}" for option in options)]
        else:
            command = [*self._mysql("mariadbd"), f"--socket={self.folder}/socket"]
            command += [f"--bind-address={self.host}", f"--port={self.port}", f"--init-file={self.folder}/init.sql"]
            # A commit survives the server's death, though not the machine's.
            command += ["--innodb-flush-log-at-trx-commit=2", "--max-allowed-packet=1G"]
        process = self.process = self._spawn(command)

        def answers() -> bool:
            if process.poll() is not None:
                raise ChildProcessError(f"{command[0]} has ended:\n{self._log()}")
            return self._client("select 1").returncode == 0

        until(f"{self.kind} to answer", lambda: answers() or None, interval=0.1)

    def kill(self) -> None:
        """Ends the server as a crash would. What was committed is there after `start`."""
        if self.process:
            # SIGKILL would leave PostgreSQL's children running, and its shared memory taken.
            self.process.send_signal(signal.SIGQUIT if self.kind == "postgresql" else signal.SIGKILL)
            self.process.wait()
            self.process = None

    def initialize(self) -> None:
        data = self.folder / "data"
        if self.kind == "postgresql":
            (self.folder / "password").write_text(self.password)
            options = [f"--username={NAME}", f"--pwfile={self.folder}/password", "--auth=scram-sha-256"]
            self._run([program("initdb"), *options, "--no-sync", "--encoding=UTF8", "--locale=C", str(data)])
            self._run([program("postgres"), "--single", "-F", "-D", str(data), "postgres"], f"create database {NAME}\n")
            with (data / "pg_hba.conf").open("a") as rules:
                rules.write("host all all all scram-sha-256\n")
        else:
            (self.folder / "init.sql").write_text(
                f"create database if not exists {NAME};\n"
                f"create user if not exists {NAME} identified by '{self.password}';\n"
                f"grant all on {NAME}.* to {NAME};\n"
            )
            self._run([*self._mysql("mariadb-install-db"), "--initialize-insecure" if MYSQL else "--skip-test-db"])

    def _mysql(self, mariadbs: str) -> list[str]:
        """The start of a command that runs this program of MariaDB's, or MySQL's server."""
        options = ["--skip-name-resolve", "--character-set-server=utf8mb4", "--innodb-log-file-size=32M"]
        # A starting server clears its temporary folder, so each needs its own.
        options = ["--no-defaults", f"--datadir={self.folder}/data", f"--tmpdir={self.folder}", *options]
        return [f"{MYSQL}/mysqld", *options, "--user=root", "--mysqlx=off"] if MYSQL else [program(mariadbs), *options]

    def _spawn(self, command: list[str]) -> subprocess.Popen[bytes]:
        owner = self.folder.stat()
        user, group = (owner.st_uid, owner.st_gid) if os.geteuid() == 0 else (None, None)
        with (self.folder / "log").open("ab") as log:
            return subprocess.Popen(
                command, user=user, group=group, cwd=self.folder, stdin=subprocess.PIPE, stdout=log, stderr=log
            )

    def _run(self, command: list[str], send: str = "") -> None:
        process = self._spawn(command)
        process.communicate(send.encode())
        if process.returncode:
            raise ChildProcessError(f"{command[0]} failed:\n{self._log()}")

    def _client(self, sql: str) -> subprocess.CompletedProcess[str]:
        place = [f"--host={self.host}", f"--port={self.port}"]
        if self.kind == "postgresql":
            command = [program("psql"), "-XqAt", "-F\t", "-vON_ERROR_STOP=1", *place, f"--username={NAME}", NAME]
        else:
            client = f"{MYSQL}/mysql" if MYSQL else program("mariadb")
            command = [client, "--no-defaults", "-BNr", "--protocol=tcp", *place, f"--user={NAME}", NAME]
        environment = {**os.environ, "PGPASSWORD": self.password, "MYSQL_PWD": self.password}
        return subprocess.run(command, input=sql, env=environment, capture_output=True, text=True, check=False)

    def _log(self) -> str:
        return (self.folder / "log").read_text(errors="replace")[-4000:]


@contextmanager
def started(kind: str, host: str = "127.0.0.1") -> Iterator[Server]:
    """A server of one of `KINDS`, with the empty database `argo`."""
    with tempfile.TemporaryDirectory(prefix="argosy-database-") as folder:
        # MySQL agrees to run as root, and may be in root's home.
        if os.geteuid() == 0 and (kind == "postgresql" or not MYSQL):
            shutil.chown(folder, "nobody", 65534)
        server = Server(kind, host, Path(folder))
        try:
            server.initialize()
            server.start()
            yield server
        finally:
            server.kill()
