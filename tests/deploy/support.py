"""Docker, the images under test, and a client for the server in them."""

import atexit
import functools
import http.cookiejar
import json
import os
import re
import socket
import ssl
import subprocess
import time
import urllib.parse
import urllib.request
from pathlib import Path
from typing import Any, Callable, Optional, TypeVar, Union

ROOT = Path(__file__).resolve().parents[2]
TARGET = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")
BUILD_ARGUMENTS = {
    "RUST_IMAGE": "gpuherd-test/rust",
    "DEBIAN_IMAGE": "gpuherd-test/debian",
    "CARGO_PROFILE": os.environ.get("CARGO_PROFILE", "dev"),
}
ADMIN = {"email": "admin@example.com", "password": "a long enough password"}
# Generous, since it is reached only when a test fails.
PATIENCE_SECONDS = 180

T = TypeVar("T")


def run(*command: Union[str, Path], env: Optional[dict[str, str]] = None) -> str:
    """Its output. None of the developer's own settings reach it."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("GPUHERD_", "COMPOSE_"))}
    done = subprocess.run(
        command, cwd=ROOT, env=kept | (env or {}), capture_output=True, text=True, input=""
    )
    if done.returncode != 0:
        raise AssertionError(f"{command} ended with {done.returncode}\n{done.stdout}{done.stderr}")
    return done.stdout.strip()


def eventually(look: Callable[[], T], check: Callable[[T], object] = bool) -> T:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not check(seen := look()):
        assert time.monotonic() < deadline, f"gave up waiting; last saw {seen}"
        time.sleep(0.5)
    return seen


def printed(log: Callable[[], str], pattern: str) -> str:
    """Waits for the pattern, and returns its group."""
    return str(re.findall(pattern, eventually(log, re.compile(pattern).search))[-1])


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@functools.cache
def built() -> str:
    """The Dockerfile's first stage. Its name keeps it in Docker's cache for the next run."""
    image = "gpuherd-test/build"
    arguments = [f"--build-arg={name}={value}" for name, value in BUILD_ARGUMENTS.items()]
    run("docker", "build", "--force-rm", "--target=build", f"--tag={image}", *arguments, ".")
    atexit.register(run, "docker", "image", "prune", "--force", "--filter=label=gpuherd-test")
    return image


@functools.cache
def nvml_library() -> Path:
    """Apart from the workspace's build, whose features differ."""
    target = TARGET / "deploy"
    run("cargo", "build", "--locked", "--package=gpuherd-test-nvml", "--target-dir", target)
    return target / "debug/libgpuherd_test_nvml.so"


def kernel_log() -> str:
    """With a fault of the first GPU that only the log tells of."""
    microseconds = int(time.monotonic() * 1e6)
    return f"4,0,{microseconds},-;NVRM: Xid (PCI:0000:9b:00): 119, pid=7, name=python, Timeout\n"


class Client:
    """A browser and an API client, which trust only the server's own authority."""

    def __init__(self, url: str, authority_pem: str) -> None:
        self.url = url
        self.token = ""
        self.cookies = http.cookiejar.CookieJar()
        self.opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}),
            urllib.request.HTTPSHandler(context=ssl.create_default_context(cadata=authority_pem)),
            urllib.request.HTTPCookieProcessor(self.cookies),
        )

    def send(self, path: str, body: Optional[str], headers: dict[str, str]) -> str:
        data = None if body is None else body.encode()
        request = urllib.request.Request(self.url + path, data, headers)
        with self.opener.open(request, timeout=PATIENCE_SECONDS) as reply:
            return str(reply.read().decode())

    def page(self, path: str, **form: str) -> str:
        body = urllib.parse.urlencode(form) if form else None
        return self.send(path, body, {"Sec-Fetch-Site": "same-origin"})

    def api(self, path: str, body: object = None) -> Any:
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        text = None if body is None else json.dumps(body)
        return json.loads(self.send(f"/api/v1{path}", text, headers))

    def make_admin(self, key: str) -> None:
        self.page("/setup", key=key, organisation="Lab", **ADMIN)
        page = self.page("/settings/tokens", name="test", admin="on")
        self.token = re.findall(r"gph_[\w-]{20,}", page)[0]

    def sign_in(self) -> str:
        """Afresh. Returns the Fleet page."""
        self.cookies.clear()
        return self.page("/sign-in", next="/fleet?by=host", **ADMIN)

    def enrolment_token(self) -> str:
        return str(self.api("/tokens", {"name": "hosts", "scopes": ["enrol"]})["secret"])

    def last_sample(self) -> str:
        """The time of the only host's newest sample that had its GPU, or nothing."""
        hosts = self.api("/hosts")["hosts"]
        assert len(hosts) <= 1, f"one host became several: {hosts}"
        return str(hosts[0]["last_sample_at"]) if hosts and hosts[0]["device_count"] == 1 else ""

    def await_sample(self) -> None:
        """One that is taken from now on."""
        now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        eventually(self.last_sample, lambda taken: taken > now)

    def xids(self) -> list[int]:
        return [xid["code"] for xid in self.api("/xids")["xids"]]
