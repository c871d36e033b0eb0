//! Whose a process is, by its cgroup. Paths are matched by their segments: from inside a container
//! they can lose their upper levels.

/// The innermost scheduler wins over the runtime that it uses.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cgroup {
    Container { id: String },
    Pod { uid: String },
    Job(JobCgroup),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct JobCgroup {
    /// The job's number or, from Slurm 26.05 on, an id such as `sEKNKTV3WPV500`.
    pub key: String,
    /// Slurm's name for this host, where the path has it.
    pub node: Option<String>,
}

/// Of `/proc/PID/cgroup`, which has a line for each hierarchy.
pub fn parse(text: &str) -> Option<Cgroup> {
    let paths = text.lines().filter_map(|line| line.splitn(3, ':').nth(2));
    paths.filter_map(of_path).max()
}

fn of_path(path: &str) -> Option<Cgroup> {
    // With mixed cgroup drivers, containerd joins the last three levels with colons.
    let segments = || path.trim_end().split(['/', ':']);
    let pod = || segments().find_map(pod_uid).map(|uid| Cgroup::Pod { uid });
    let container = || segments().find_map(container_id).map(|id| Cgroup::Container { id });
    job(path).map(Cgroup::Job).or_else(pod).or_else(container)
}

pub fn job(path: &str) -> Option<JobCgroup> {
    let mut segments = path.trim_end().split('/');
    let node = segments.by_ref().find_map(slurm_node)?;
    let segment = segments.find(|segment| !segment.starts_with("uid_"))?;
    let number = segment.strip_prefix("job_").filter(|number| number.parse::<u64>().is_ok());
    let key = number.or(is_sluid(segment).then_some(segment))?;
    Some(JobCgroup { key: key.to_owned(), node: node.map(str::to_owned) })
}

/// `Some` for the top of Slurm's tree, with the node's name if it has one.
pub fn slurm_node(segment: &str) -> Option<Option<&str>> {
    match segment {
        "slurm" | "slurmstepd.scope" => Some(None),
        _ => {
            (segment.strip_suffix("_slurmstepd.scope").or(segment.strip_prefix("slurm_"))).map(Some)
        }
    }
}

/// An `s` and 13 digits of Crockford's base 32.
pub fn is_sluid(text: &str) -> bool {
    let is_digit = |c: char| c.is_ascii_digit() || (c.is_ascii_uppercase() && !"ILOU".contains(c));
    text.strip_prefix('s').is_some_and(|digits| digits.len() == 13 && digits.chars().all(is_digit))
}

fn pod_uid(segment: &str) -> Option<String> {
    let last_word =
        |slice: &'_ str| slice.rsplit_once("-pod").map(|(_, uid)| uid.replace('_', "-"));
    let uid = match segment.strip_suffix(".slice") {
        Some(slice) => last_word(slice)?,
        None => segment.strip_prefix("pod")?.to_owned(),
    };
    // A static pod's has no hyphens.
    is_hex(&uid.replace('-', ""), 32).then_some(uid)
}

fn container_id(segment: &str) -> Option<String> {
    let segment = segment.strip_suffix(".scope").unwrap_or(segment);
    let (runtime, id) = segment.rsplit_once('-').unwrap_or(("", segment));
    // conmon watches a container from outside it.
    (is_hex(id, 64) && !runtime.ends_with("conmon")).then(|| id.to_owned())
}

fn is_hex(text: &str, length: usize) -> bool {
    text.len() == length && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::mangled;

    const UID: &str = "0f6e2d4c-1b3a-4c5d-8e7f-9a0b1c2d3e4f";

    fn cases() -> Vec<(String, Option<Cgroup>)> {
        let id = "5c".repeat(32);
        let pod = || Some(Cgroup::Pod { uid: UID.into() });
        let container = || Some(Cgroup::Container { id: id.clone() });
        let job = |key: &str, node: Option<&str>| {
            Some(Cgroup::Job(JobCgroup { key: key.into(), node: node.map(Into::into) }))
        };
        let cases = [
            (
                "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-podU_ID.slice/cri-containerd-CID.scope",
                pod(),
            ),
            ("/kubepods.slice/kubepods-podU_ID.slice/crio-CID.scope", pod()),
            ("/kubepods/besteffort/podU-ID/CID", pod()),
            (
                "/system.slice/containerd.service/kubepods-burstable-podU_ID.slice:cri-containerd:CID",
                pod(),
            ),
            (
                "/docker/CID/kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-podU_ID.slice/cri-containerd-CID.scope",
                pod(),
            ),
            ("/../../podU-ID/CID", pod()),
            ("/docker/CID", container()),
            ("/../../../system.slice/docker-CID.scope", container()),
            ("/machine.slice/libpod-CID.scope/container", container()),
            ("/libpod_parent/libpod-CID", container()),
            (
                "/user.slice/user-1000.slice/user@1000.service/user.slice/libpod-CID.scope",
                container(),
            ),
            ("/machine.slice/libpod-conmon-CID.scope", None),
            ("/slurm/uid_1000/job_77/step_batch/task_0", job("77", None)),
            ("/slurm_gpu-01/uid_1000/job_77/step_0", job("77", Some("gpu-01"))),
            (
                "/system.slice/slurmstepd.scope/job_77/step_extern/user/task_special",
                job("77", None),
            ),
            (
                "/hpc.slice/gpu_1_slurmstepd.scope/job_77/step_0/user/task_0",
                job("77", Some("gpu_1")),
            ),
            (
                "/system.slice/slurmstepd.scope/s5K1KKYAYG5D00/step_0/user",
                job("s5K1KKYAYG5D00", None),
            ),
            ("/kubepods/podU-ID/CID/system.slice/slurmstepd.scope/job_77/step_0", job("77", None)),
            ("/system.slice/slurmstepd.scope/system", None),
            ("/user.slice/job_77", None),
            ("/podruntime/runtime", None),
            ("/system.slice/docker.service", None),
            ("/", None),
        ];
        let path = |path: &str| {
            path.replace("U-ID", UID).replace("U_ID", &UID.replace('-', "_")).replace("CID", &id)
        };
        cases.map(|(text, owner)| (path(text), owner)).into()
    }

    #[test]
    fn every_layout_names_its_owner_in_either_version() {
        for (path, owner) in cases() {
            assert_eq!(parse(&format!("0::{path}")), owner, "{path}");
            let v1 = format!(
                "9:cpuset:/\r\n8:cpu,cpuacct:{path}\r\n1:name=systemd:/init.scope\r\n0::/\r\n"
            );
            assert_eq!(parse(&v1), owner, "{path}");
        }
    }

    #[test]
    fn a_damaged_path_gives_a_whole_id_or_none() {
        let paths = Vec::from_iter(cases().into_iter().map(|(path, _)| format!("0::{path}")));
        for text in mangled(1, &paths) {
            let is_whole = match parse(&text) {
                Some(Cgroup::Container { id }) => is_hex(&id, 64) && text.contains(&id),
                Some(Cgroup::Pod { uid }) => is_hex(&uid.replace('-', ""), 32),
                Some(Cgroup::Job(job)) => text.contains(&job.key),
                None => true,
            };
            assert!(is_whole, "{text:?}");
        }
    }
}
