//! What makes two runs the same workload.

use gpuherd_protocol::{Tags, limits};

use crate::accounts::Access;
use crate::ownership::TEAM;

/// Programs that run anything, so that one run says nothing of the next.
const RUNNERS: [&str; 22] = [
    "accelerate",
    "bash",
    "deepspeed",
    "docker",
    "env",
    "interactive",
    "ipython",
    "java",
    "julia",
    "jupyter",
    "jupyter-lab",
    "jupyter-notebook",
    "mpirun",
    "notebook",
    "pt_main_thread",
    "python",
    "ray",
    "sbatch",
    "sh",
    "torchrun",
    "uv",
    "wrap",
];

/// Its owner and what it runs, such as `vision/train`. Where that is unclear it has its id too, and so
/// a profile of its own.
pub fn profile_name(id: &str, name: &str, tags: &Tags) -> String {
    let first =
        |keys: &[&str]| keys.iter().find_map(|&key| tags.get(key).filter(|own| !own.is_empty()));
    let owner = first(&[TEAM, "namespace", "account", "user"]).map_or("-", String::as_str);
    let unversioned = name.trim_end_matches(|own: char| own.is_ascii_digit() || own == '.');
    limits::fitted(&match first(&["profile", "owner"]) {
        Some(work) => format!("{owner}/{work}"),
        None if RUNNERS.contains(&unversioned) => format!("{owner}/{name}#{id}"),
        None => format!("{owner}/{name}"),
    })
}

/// Admins may change any profile, and a team its own.
pub fn may_change(by: &Access, profile: &str) -> bool {
    by.is_admin() || profile.match_indices('/').any(|(at, _)| by.acts_for(&profile[..at]))
}

#[cfg(test)]
#[test]
fn runs_of_one_workload_have_one_name() {
    for (name, tags, expected) in [
        ("train", &[("team", "vision"), ("user", "user-1")][..], "vision/train"),
        ("serve-x7k2p", &[("namespace", "asr"), ("owner", "serve")], "asr/serve"),
        ("python3.12", &[("user", "user-1")], "user-1/python3.12#42"),
        ("python", &[("team", "vision"), ("profile", "resnet")], "vision/resnet"),
        ("sweep", &[("team", "")], "-/sweep"),
    ] {
        let tags = tags.iter().map(|&(key, value)| (key.into(), value.into())).collect();
        assert_eq!(profile_name("42", name, &tags), expected);
    }
}
