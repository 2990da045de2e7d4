"""Real MinIO and Postgres servers on loopback, which a test can stop and start again."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import boto3
import httpx
import psycopg

from tests.helpers import program, wait_for


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Server:
    def __init__(self, monkeypatch):
        self.port, self.password, self.patch = free_port(), secrets.token_hex(12), monkeypatch

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp())
        self.create()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def launch(self, command, **options):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.process = subprocess.Popen(command, cwd=self.folder, **quiet, **options)
        wait_for(self.answers, self.process)

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        self.process.wait()


class Minio(Server):
    def create(self):
        self.url = f"http://127.0.0.1:{self.port}"
        self.settings = ["services.storage=s3://bucket/team", f"services.s3_endpoint={self.url}"]
        self.patch.setenv("AWS_ACCESS_KEY_ID", "perdure")
        self.patch.setenv("AWS_SECRET_ACCESS_KEY", self.password)
        self.patch.setenv("AWS_MAX_ATTEMPTS", "1")
        # As the Compose file makes its bucket.
        (self.folder / "bucket").mkdir()
        self.start()
        self.client = boto3.Session().client("s3", endpoint_url=self.url)

    def start(self):
        self.launch(
            [program("minio"), "server", ".", "--address", f"127.0.0.1:{self.port}"],
            env={
                "HOME": str(self.folder / ".home"),
                "PATH": os.environ["PATH"],
                "MINIO_ROOT_USER": "perdure",
                "MINIO_ROOT_PASSWORD": self.password,
                **dict.fromkeys(("MINIO_UPDATE", "MINIO_CALLHOME_ENABLE", "MINIO_BROWSER"), "off"),
            },
        )

    def answers(self):
        with suppress(httpx.HTTPError):
            return httpx.get(f"{self.url}/minio/health/cluster", trust_env=False).is_success

    def upload(self, folder, prefix):
        for path in (path for path in folder.rglob("*") if path.is_file()):
            self.client.upload_file(path, "bucket", f"{prefix}/{path.relative_to(folder)}")

    def keys(self, prefix):
        found = self.client.list_objects_v2(Bucket="bucket", Prefix=prefix).get("Contents", [])
        return [entry["Key"] for entry in found]


class Postgres(Server):
    def create(self):
        debian = ":".join(map(str, Path("/usr/lib/postgresql").glob("*/bin")))
        self.programs = Path(program("initdb", debian)).parent
        # Postgres refuses to run as root.
        self.user = "nobody" if os.geteuid() == 0 else None
        (self.folder / "password").write_text(self.password)
        if self.user:
            shutil.chown(self.folder, self.user)
        options = ["-U", "perdure", "--pwfile=password", "--auth=scram-sha-256", "-E", "UTF8", "-N"]
        initdb = [self.programs / "initdb", "data", *options]
        subprocess.run(initdb, cwd=self.folder, user=self.user, check=True, capture_output=True)
        self.patch.setenv("PGPASSWORD", self.password)
        self.start()
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            for name in ("mlflow", "prefect"):
                connection.execute(f"CREATE DATABASE {name}")
        self.settings = [f"services.{name}={self.url(name)}" for name in ("mlflow", "prefect")]

    def url(self, database):
        return f"postgresql://perdure@127.0.0.1:{self.port}/{database}"

    def start(self):
        options = ["-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", "", "-F"]
        self.launch([self.programs / "postgres", *options], user=self.user)

    def answers(self):
        with suppress(psycopg.OperationalError), psycopg.connect(self.url("postgres")):
            return True
