"""What can be checked of `infra` without a Docker engine or a cloud."""

import json
import os
import re
import subprocess
from pathlib import Path

from perdure.components.offline import _ALWAYS
from perdure.core.config import read_yaml
from tests.helpers import program

INFRA = Path(__file__).parents[1] / "infra"
SECRETS = [
    "POSTGRES_PASSWORD",
    "S3_PASSWORD",
    "MLFLOW_PASSWORD",
    "MLFLOW_SECRET_KEY",
    "PREFECT_PASSWORD",
]


def compose(secrets):
    command = [program("docker-compose"), "--env-file", os.devnull, "--profile", "scheduler"]
    return subprocess.run(
        [*command, "config", "--format", "json"],
        cwd=INFRA,
        env={name: f"given-{name}" for name in secrets},
        capture_output=True,
        text=True,
    )


def test_compose_needs_every_password_and_publishes_on_loopback_alone():
    for missing in SECRETS:
        assert missing in compose(set(SECRETS) - {missing}).stderr
    services = json.loads(compose(SECRETS).stdout)["services"]
    assert {p["host_ip"] for s in services.values() for p in s.get("ports", [])} == {"127.0.0.1"}
    for service in services.values():
        for name, value in service["environment"].items():
            assert "given-" in value or not re.search("PASSWORD|SECRET|AUTH_STRING", name)


def test_the_ray_cluster_fits_rays_schema():
    from ray.autoscaler._private.util import validate_config

    validate_config({"cluster_synced_files": []} | read_yaml(INFRA / "ray-cluster.yaml"))


def test_the_image_copies_what_exists_and_switches_the_servers_telemetry_off():
    text = (INFRA / "Dockerfile").read_text()
    for line in re.findall(r"^COPY (.*) \S+$", text, re.M):
        assert all((INFRA.parent / source).exists() for source in line.split())
    for name, value in _ALWAYS.items():
        if re.search("^(MLFLOW|PREFECT|RAY).*(ANALYTICS|TELEMETRY|USAGE)", name):
            assert f"{name}={value}" in text
