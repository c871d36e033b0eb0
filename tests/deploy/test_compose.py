"""The real Dockerfile and compose file, on stand-ins for the official images."""

import json
import os
import secrets
import shlex
import socket
import tempfile
import unittest
from pathlib import Path
from typing import Any

from support import (
    BUILD_ARGUMENTS,
    TARGET,
    Client,
    built,
    eventually,
    free_port,
    kernel_log,
    nvml_library,
    printed,
    run,
)

OWN_COMPOSE = TARGET / "compose/bin/docker-compose"
COMPOSE = [str(OWN_COMPOSE)] if OWN_COMPOSE.exists() else ["docker", "compose"]
EVERY_PROFILE = "--profile=*"


class Compose(unittest.TestCase):
    def setUp(self) -> None:
        built()
        fixtures = tempfile.TemporaryDirectory()
        self.addCleanup(fixtures.cleanup)
        self.fixtures = Path(fixtures.name)
        self.fixtures.chmod(0o755)
        self.project = f"gpuherd-test-{secrets.token_hex(4)}"
        port = free_port()
        self.url = f"https://localhost:{port}"
        self.env = BUILD_ARGUMENTS | {
            "POSTGRES_IMAGE": "gpuherd-test/postgres",
            "DOCKER_DATA_ROOT": run("docker", "info", "--format={{.DockerRootDir}}"),
            "GPUHERD_PUBLISH": f"127.0.0.1:{port}",
            "GPUHERD_PUBLIC_URL": self.url,
            "GPUHERD_DEMO_PORT": str(free_port()),
            "FIXTURES": str(self.fixtures),
            "NVML_LIBRARY": str(nvml_library()),
        }
        self.addCleanup(self.remove_everything)

    def remove_everything(self) -> None:
        (TARGET / f"deploy/{self._testMethodName}.log").write_text(self.log())
        self.compose(EVERY_PROFILE, "down", "--volumes", "--rmi=local")
        for kind in ["container", "network", "volume"]:
            self.assertEqual(run("docker", kind, "ls", "-q", f"--filter=name={self.project}"), "")

    def compose(self, *arguments: str, redirect: str = "") -> str:
        files = ["--file=docker-compose.yml", "--file=tests/deploy/compose-without-gpu.yml"]
        own = [f"--project-name={self.project}", f"--env-file={os.devnull}", *files]
        return run("sh", "-c", f'"$@" {redirect}', "sh", *COMPOSE, *own, *arguments, env=self.env)

    def log(self, *services: str) -> str:
        return self.compose(EVERY_PROFILE, "logs", *services)

    def inspect(self, service: str) -> Any:
        return json.loads(run("docker", "inspect", self.compose("ps", "--quiet", service)))[0]

    def client(self, service: str, url: str) -> Client:
        return Client(url, self.compose("exec", "-T", service, "cat", "/var/lib/gpuherd/ca.pem"))

    def start_with_admin(self) -> Client:
        self.compose("up", "--wait")
        client = self.client("server", self.url)
        client.make_admin(printed(self.log, rf"{self.url}/setup\?key=(\S+)"))
        return client

    def password(self) -> str:
        return self.compose("exec", "-T", "server", "cat", "/secrets/database-password")

    def test_what_an_agent_pushed_outlasts_down_and_a_backup_outlasts_the_volumes(self) -> None:
        client = self.start_with_admin()
        server, postgres = self.inspect("server"), self.inspect("postgres")
        self.assertEqual(
            (server["State"]["Health"]["Status"], server["RestartCount"]), ("healthy", 0)
        )
        self.assertEqual(postgres["HostConfig"]["PortBindings"], {})
        for service in ["server", "postgres"]:
            self.assertNotEqual(self.compose("exec", "-T", service, "id", "-u"), "0")
        password = self.password()
        self.assertNotIn(password, json.dumps([server, postgres]) + self.log())

        # PostgreSQL plays the container that has a process on the GPU.
        process = f"{{ pid = {postgres['State']['Pid']}, memory_mib = 100 }}"
        (self.fixtures / "scenario.toml").write_text(f"gpus = [{{ processes = [{process}] }}]")
        (self.fixtures / "kmsg").write_text(kernel_log())
        self.env["GPUHERD_TOKEN"] = client.enrolment_token()
        self.compose("--profile=gpu", "up", "--wait")
        client.await_sample()
        self.assertEqual(client.api("/hosts")["hosts"][0]["name"], socket.gethostname())
        eventually(client.xids, lambda codes: codes == [119])
        holder = postgres["Name"].lstrip("/")
        eventually(lambda: json.dumps(client.api("/workloads")), lambda rows: holder in rows)

        def assert_data_is_there() -> None:
            self.assertIn(socket.gethostname(), client.sign_in())
            self.assertIn(holder, json.dumps(client.api("/workloads")))
            self.assertEqual(client.xids(), [119])
            self.assertNotIn("/setup?key=", self.log())

        self.compose(EVERY_PROFILE, "down")
        # The image's own volume, which `down` orphans.
        unnamed = [own for own in postgres["Mounts"] if not own["Name"].startswith(self.project)]
        run("docker", "volume", "rm", *[own["Name"] for own in unnamed])
        self.compose("up", "--wait")
        assert_data_is_there()
        self.compose("--profile=gpu", "up", "--wait")
        client.await_sample()

        backup = shlex.quote(str(self.fixtures / "backup"))
        self.compose("exec", "-T", "server", "gpuherd", "backup", "-", redirect=f">{backup}")
        self.compose(EVERY_PROFILE, "down", "--volumes")
        self.compose("run", "--rm", "-T", "server", "restore", "-", redirect=f"<{backup}")
        self.compose("up", "--wait")
        assert_data_is_there()
        self.assertNotEqual(self.password(), password)

    def test_the_demo_profile_adds_a_fleet_apart_from_the_real_one(self) -> None:
        client = self.start_with_admin()
        self.compose("--profile=demo", "up", "--wait")
        url = f"https://127.0.0.1:{self.env['GPUHERD_DEMO_PORT']}"
        link = printed(self.log, rf"{url}(/demo\?key=\S+)")
        self.assertIn("simulated", self.client("demo", url).page(link).lower())
        self.assertEqual(client.api("/hosts")["hosts"], [])

    def test_the_agents_image_runs_without_root_and_has_no_test_library(self) -> None:
        client = self.start_with_admin()
        self.compose("build", "agent")
        image, name = f"{self.project}-agent", f"{self.project}-alone"
        find = ["find", "/", "-xdev", "(", "-name", "*nvml*", "-o", "-name", "*nvidia*", ")"]
        self.assertEqual(
            run("docker", "run", "--rm", "--user=0", "--entrypoint=", image, *find), ""
        )

        (self.fixtures / "scenario.toml").write_text("gpus = [{}]")
        self.addCleanup(run, "docker", "rm", "--force", "--volumes", name)
        settings = {
            "GPUHERD_SERVER": self.url,
            "GPUHERD_TOKEN": client.enrolment_token(),
            "GPUHERD_CA_FINGERPRINT": printed(self.log, r"--ca-fingerprint (\S+)"),
            "GPUHERD_TEST_NVML_SCENARIO": "/fixtures/scenario.toml",
        }
        run(
            *["docker", "run", "--detach", f"--name={name}", "--pid=host", "--network=host"],
            "--volume=/var/lib/gpuherd-agent",
            f"--volume={self.fixtures}:/fixtures:ro",
            f"--volume={nvml_library()}:/usr/lib/libnvidia-ml.so.1:ro",
            *[f"--env={key}={value}" for key, value in settings.items()],
            image,
        )
        client.await_sample()
        self.assertEqual(run("docker", "exec", name, "id", "-u"), "10001")
