//! What is left after a signal.

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use crate::host::{Host, ONE_POINT, Ran, eventually};

/// Signals the probe's process group, as a terminal does, once `file` has been written.
fn signal_at(host: &Host, flags: &str, script: &str, file: &str, signal: Signal) -> Ran {
    let probe = host.start(flags, script);
    eventually(|| !host.read(file).is_empty());
    killpg(Pid::from_raw(probe.child.id().cast_signed()), signal).unwrap();
    probe.finish()
}

#[test]
fn ctrl_c_ends_the_command_its_children_the_stressor_and_the_daemon() {
    let host = Host::new();
    let script = "[ -e stressor ] || exit 0; read -r id _ <stressor; echo $id >neighbour; \
                  echo $$ >command; (trap '' TERM; exec sh -c 'echo $$ >child; exec sleep 600') & wait";
    let ran = signal_at(&host, ONE_POINT, script, "child", Signal::SIGINT);
    assert!(ran.code == Some(130) && ran.errors.contains("interrupted"), "{}", ran.errors);
    eventually(|| !["command", "child", "neighbour"].iter().any(|file| host.runs(file)));
    assert!(host.path("daemon-quit").exists());
    host.assert_tidy();
}

#[test]
fn nothing_keeps_running_after_a_kill() {
    let host = Host::new();
    let script = "[ -e stressor ] || exit 0; read -r id _ <stressor; echo $id >neighbour; \
                  echo $$ >command; exec sleep 600";
    signal_at(&host, ONE_POINT, script, "command", Signal::SIGKILL);
    eventually(|| !["command", "neighbour", "daemon"].iter().any(|file| host.runs(file)));
    assert!(!host.path("stressor").exists());
}

#[test]
fn an_interrupted_selftest_waits_for_its_kernels() {
    let host = Host::new();
    let ran = signal_at(&host, "selftest --window-ms 10000", "", "stressor", Signal::SIGTERM);
    assert_eq!(ran.code, Some(143), "{}", ran.errors);
    host.assert_tidy();
}
