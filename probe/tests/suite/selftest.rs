//! What `selftest` concludes.

use std::fs;

use crate::host::Host;

const SELFTEST: &str = "selftest --window-ms 10";

#[test]
fn each_stressor_is_tried_on_streams_and_on_disjoint_sms() {
    let text = Host::new().probe(SELFTEST, "").succeeded().out;
    for line in [
        "FP64 pipeline       2.00   1.00   1.00   2.00   1.00   1.00   1.00   1.00   1.00",
        "FP64 pipeline           1.00     2.00           1.00  yes",
        "memory bandwidth        1.00     2.00           2.00  yes",
    ] {
        assert!(text.lines().any(|printed| printed == line), "{text}");
    }
    assert!(text.contains("On disjoint SMs") && text.matches("  yes\n").count() == 9, "{text}");
}

#[test]
fn a_driver_without_green_contexts_gets_the_streams_alone() {
    let host = Host::new();
    let (mut library, name) =
        (fs::read(host.path("lib/libcuda.so.1")).unwrap(), b"cuGreenCtxCreate");
    for at in 0..library.len() {
        if library[at..].starts_with(name) {
            library[at] = b'x';
        }
    }
    host.write("lib/libcuda.so.1", library);
    let text = host.probe(SELFTEST, "").succeeded().out;
    assert!(text.contains("the NVIDIA driver is too old to have cuGreenCtxCreate"), "{text}");
    assert_eq!(text.matches("-  yes, as far as streams show").count(), 9, "{text}");
}

#[test]
fn kernels_that_only_take_turns_fail() {
    let ran = Host::with("no-overlap", "").probe(SELFTEST, "");
    let text = ran.failed_with("do not trust the curves for: block scheduler, warp scheduler").out;
    assert_eq!(text.matches("NO: it does not overlap with a neighbour").count(), 9, "{text}");
}
