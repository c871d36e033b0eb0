"""The Debian packages, through their whole life, in a container that runs systemd."""

import tempfile
import unittest
from pathlib import Path

from support import Client, built, eventually, free_port, kernel_log, nvml_library, printed, run

UNITS = "gpuherd.service gpuherd-agent.service"
# What a purge must leave nothing of.
OWN_FILES = "find /etc /usr /var/lib -name '*gpuherd*'"
CAP_DAC_READ_SEARCH, CAP_SYSLOG = 1 << 2, 1 << 34


class Packages(unittest.TestCase):
    def setUp(self) -> None:
        work = tempfile.TemporaryDirectory()
        self.addCleanup(work.cleanup)
        self.work = Path(work.name)
        self.work.chmod(0o755)
        source = run("docker", "create", built(), "true")
        try:
            run("docker", "cp", f"{source}:/out/.", self.work)
        finally:
            run("docker", "rm", source)
        for version in ["1", "2"]:
            fast = {"DPKG_DEB_COMPRESSOR_TYPE": "none"}
            run("scripts/build-debs", self.work, self.work / version, version, env=fast)
        (self.work / "scenario.toml").write_text("gpus = [{}]")
        (self.work / "kmsg").write_text(kernel_log())

        self.port = free_port()
        # systemd needs to mount, for itself and for the units' sandboxes. It is not privileged, so
        # it has none of this machine's devices and cannot set its kernel's parameters.
        self.machine = run(
            *["docker", "create", "--cap-add=SYS_ADMIN", "--security-opt=apparmor=unconfined"],
            *[
                "--cap-add=DAC_READ_SEARCH",
                "--cap-add=SYSLOG",
                "--cgroupns=private",
                "--tmpfs=/run",
            ],
            f"--publish=127.0.0.1:{self.port}:8443",
            f"--volume={self.work}:/fixtures:ro",
            f"--volume={nvml_library()}:/usr/lib/libnvidia-ml.so.1:ro",
            "gpuherd-test/machine",
        )
        self.addCleanup(run, "docker", "rm", "--force", self.machine)
        run("docker", "start", self.machine)
        eventually(
            lambda: self.sh("systemctl is-active multi-user.target || true"), "active".__eq__
        )
        self.sh("systemctl set-environment GPUHERD_TEST_NVML_SCENARIO=/fixtures/scenario.toml")
        self.sh("systemctl set-environment GPUHERD_INTERVAL_SECONDS=1")
        self.sh("install -m 400 /fixtures/kmsg /dev/kmsg")

    def sh(self, script: str) -> str:
        return run("docker", "exec", self.machine, "sh", "-ec", script)

    def log(self) -> str:
        return self.sh("journalctl --output=cat --unit=gpuherd --unit=gpuherd-agent")

    def states(self) -> list[str]:
        return self.sh(f"systemctl is-active {UNITS} || true").split()

    def process_ids(self) -> list[str]:
        return self.sh(f"systemctl show --value --property=MainPID {UNITS}").split()

    def await_start(self, count: int) -> None:
        eventually(self.log, lambda log: log.count("is listening on") == count)

    def test_install_upgrade_remove_and_purge(self) -> None:
        self.sh("apt-get install /fixtures/1/*.deb")
        key = printed(self.log, r"/setup\?key=(\S+)")
        client = Client(f"https://localhost:{self.port}", self.sh("cat /var/lib/gpuherd/ca.pem"))
        client.make_admin(key)
        self.assertEqual(self.states(), ["active", "inactive"], "the agent has no settings yet")

        self.sh("apt-get purge gpuherd-agent")
        fingerprint = printed(self.log, r"--ca-fingerprint (\S+)")
        self.sh(
            f"GPUHERD_SERVER=https://localhost:8443 GPUHERD_TOKEN={client.enrolment_token()} "
            f"GPUHERD_CA_FINGERPRINT={fingerprint} GPUHERD_TAGS='cluster=east, odd.key=\"a\\b*' "
            "apt-get install /fixtures/1/gpuherd-agent_*.deb"
        )
        client.await_sample()
        tags = client.api("/hosts")["hosts"][0]["tags"]
        self.assertEqual((tags["cluster"], tags["odd.key"]), ("east", '"a\\b*'))
        eventually(client.xids, lambda codes: codes == [119])
        self.sh("gpuherd-agent pause && gpuherd-agent resume")
        self.assert_confined()
        self.sh("cd /usr/share; ls man/man1/gpuherd-run.1.gz bash-completion/completions/gpuherd")

        before = self.process_ids()
        self.sh("echo '# mine' | tee -a /etc/gpuherd/server.toml /etc/gpuherd/agent.toml")
        self.sh("apt-get install /fixtures/2/*.deb")
        self.await_start(2)
        client.await_sample()
        self.assertFalse(set(before) & set(self.process_ids()), "both were restarted")
        self.assertEqual(self.sh("tail -qn 1 /etc/gpuherd/*.toml"), "# mine\n# mine")

        self.sh("gpuherd backup /tmp/backup && systemctl stop gpuherd")
        self.sh("gpuherd restore --replace /tmp/backup && systemctl start gpuherd")
        self.await_start(3)

        self.sh("apt-get remove gpuherd gpuherd-agent")
        self.assertEqual(self.states(), ["inactive", "inactive"])
        self.assertIn("database system is shut down", self.sh("tail -n 1 /var/lib/gpuherd/*.log"))
        self.sh("apt-get install /fixtures/2/*.deb")
        self.await_start(4)
        client.await_sample()
        self.assertIn(self.sh("hostname"), client.sign_in())
        self.assertEqual(self.sh(f"systemctl is-enabled {UNITS}").split(), ["enabled"] * 2)

        self.sh("apt-get purge gpuherd gpuherd-agent gpuherd-connector")
        self.assertEqual(self.states(), ["inactive", "inactive"])
        self.assertEqual(self.sh(OWN_FILES), "")

    def test_the_connector_starts_once_it_has_settings(self) -> None:
        self.sh("apt-get install /fixtures/1/gpuherd-connector_*.deb")
        self.assertEqual(self.sh("systemctl is-active gpuherd-connector || true"), "inactive")
        settings = "GPUHERD_TOKEN=secret GPUHERD_CLUSTER=east"
        self.sh(f"printf '%s\\n' {settings} >/etc/gpuherd/connector.env")
        self.sh("systemctl start gpuherd-connector && test -s /usr/share/gpuherd/job_submit.lua")
        eventually(
            lambda: self.sh("journalctl --output=cat --unit=gpuherd-connector"),
            lambda log: "cannot run scontrol" in log,
        )

    def assert_confined(self) -> None:
        self.assertEqual(self.sh(f"systemd-analyze verify {UNITS} 2>&1"), "")
        # In tenths, of an exposure from 0 to 10.
        self.sh("systemd-analyze security --threshold=20 gpuherd")
        self.sh("systemd-analyze security --threshold=30 gpuherd-agent")
        self.assertEqual(self.sh("stat -c '%U %a' /etc/gpuherd/agent-token"), "root 600")
        for pid in self.process_ids():
            status = self.sh(f"cat /proc/{pid}/status")
            self.assertRegex(status, r"(?s)Uid:\t[1-9].*NoNewPrivs:\t1")
            self.assertRegex(self.sh(f"cat /proc/{pid}/mounts"), r"(?m)^\S+ / \S+ ro,")
        self.assertIn(f"CapEff:\t{CAP_DAC_READ_SEARCH | CAP_SYSLOG:016x}", status)
        self.assertNotIn("nvml", self.sh("dpkg --listfiles gpuherd gpuherd-agent"))
