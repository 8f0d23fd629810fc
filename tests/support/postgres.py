"""Temporary PostgreSQL and PgBouncer servers on the loopback interface."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psycopg

from support import skip_missing_prerequisite
from support.server import find_free_port, is_listening, wait_until

PASSWORD = "never-to-be-shown"


def find_postgres_binaries():
    initdb_path = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return initdb_path and Path(initdb_path).resolve().parent


class Postgres:
    def __init__(self):
        self.port = find_free_port()
        self.user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL cannot run as root

    def __enter__(self):
        self.directory = Path(tempfile.mkdtemp(prefix="postgres-"))
        if self.user:
            shutil.chown(self.directory, self.user)
        (self.directory / "password").write_text(PASSWORD)
        auth_flags = "--auth=password", "--username=tester", "--pwfile=password"
        self._run_program("initdb", "--no-sync", *auth_flags, "--encoding=UTF8", "--locale=C")
        self.start()
        return self

    def __exit__(self, *_):
        if (self.directory / "data/postmaster.pid").exists():
            self.crash()
        shutil.rmtree(self.directory)

    def get_url(self, database="jobs"):
        return f"postgresql://tester:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def execute_sql(self, statement, database="postgres"):
        """Run `statement` as the superuser, and return its rows, if any."""
        with psycopg.connect(self.get_url(database), autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.description and cursor.fetchall()

    def drop(self, database):
        self.execute_sql(f'DROP DATABASE "{database}" WITH (FORCE)')

    @contextmanager
    def run_pgbouncer(self, database):
        """Yield the URL of `database` behind PgBouncer in transaction mode, which rotates its server connections."""
        program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
        if not program:
            skip_missing_prerequisite("PgBouncer is not installed")
        port = find_free_port()
        (self.directory / "users").write_text(f'"tester" "{PASSWORD}"\n')
        (self.directory / "pgbouncer.ini").write_text(
            f"[databases]\n{database} = host=127.0.0.1 port={self.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = plain\nauth_file = users\npool_mode = transaction\nserver_round_robin = 1\n"
        )
        with subprocess.Popen([program, "--quiet", "pgbouncer.ini"], user=self.user, cwd=self.directory) as process:
            try:
                wait_until(lambda: is_listening(port))
                yield self.get_url(database).replace(f":{self.port}/", f":{port}/")
            finally:
                process.kill()

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k {self.directory}"
        self._run_program("pg_ctl", "start", "--wait", "--log", self.directory / "log", "-o", options)

    def crash(self):
        """Stop without a checkpoint, so that the next start must recover."""
        self._run_program("pg_ctl", "stop", "--mode=immediate")

    def _run_program(self, program, *arguments):
        command = [find_postgres_binaries() / program, "--pgdata", self.directory / "data", *arguments]
        subprocess.run(command, user=self.user, cwd=self.directory, check=True, stdout=subprocess.DEVNULL)
