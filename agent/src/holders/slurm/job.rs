//! What `scontrol -d show job` says, on many lines or on one.

use gpuherd_protocol::Tags;
use gpuherd_protocol::slurm::items;

use super::ranges;
use crate::host;

const TAGS: [(&str, &str); 4] = [
    ("Account", "account"),
    ("Partition", "partition"),
    ("QOS", "qos"),
    ("ArrayJobId", "array_job"),
];
/// The states in which a job has its nodes.
const HOLDING: [&str; 5] = ["RUNNING", "CONFIGURING", "COMPLETING", "SUSPENDED", "STOPPED"];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Job {
    pub number: String,
    pub name: String,
    pub tags: Tags,
    /// This node's GRES indexes, each with the job's share. `None` if the node is not among its own.
    pub gres: Option<Vec<(usize, f64)>>,
}

/// Asked for an array's first job, scontrol prints them all, and `key` picks one.
pub fn parse(text: &str, key: &str, node: &str) -> Option<Job> {
    // Warnings about slurm.conf come first.
    let text = format!("\n{text}");
    let records = Vec::from_iter(text.split("\nJobId=").skip(1));
    // A line break in a name can pass for the start of another record, or of the next field.
    let head = records.first()?.split(" JobName=").next()?;
    let may_be_many = head.contains(" ArrayJobId=") || head.contains(" HetJobId=");
    let is_forged = |record: &&str| record.matches("\n   UserId=").count() > 1;
    let is_one_line = records.iter().all(|record| !record.trim_end().contains('\n'));
    if records.iter().any(is_forged) || (records.len() > 1 && !may_be_many && !is_one_line) {
        return None;
    }
    let mut jobs = records.into_iter().filter_map(|record| job(record, node));
    jobs.find(|job| job.number == key || key.parse::<u64>().is_err())
}

fn job(record: &str, node: &str) -> Option<Job> {
    // Users write the name, the comment and the command, and these can imitate any field. The name is
    // cut out, and the others come after all that is wanted.
    let (head, rest) = record.split_once(" JobName=")?;
    let end = rest.find("\n   UserId=").or_else(|| rest.rfind(" UserId="))?;
    let (name, rest) = rest.split_at(end);
    let rest = rest.split(" MinCPUsNode=").next()?;
    let fields = || {
        head.split_whitespace()
            .chain(rest.split_whitespace())
            .filter_map(|word| word.split_once('='))
    };
    let field = |wanted| {
        fields()
            .find(|&(key, value)| key == wanted && value != "(null)")
            .map_or("", |(_, value)| value)
    };

    let mut tags = Tags::new();
    host::tag(&mut tags, "user", field("UserId").split('(').next()?);
    TAGS.iter().for_each(|(key, tag)| host::tag(&mut tags, tag, field(*key)));
    let mut by_nodes = Vec::<(&str, &str)>::new();
    for (key, value) in fields() {
        match (key, by_nodes.last_mut()) {
            ("Nodes", _) => by_nodes.push((value, "")),
            ("GRES", Some((_, gres))) => *gres = value,
            _ => {}
        }
    }
    // A job with a cgroup here runs here, so the name matters only where its nodes differ.
    let are_alike = by_nodes.iter().all(|(_, gres)| *gres == by_nodes[0].1);
    let own = by_nodes.iter().find(|(nodes, _)| are_alike || ranges::has_host(nodes, node));
    let is_holding = HOLDING.contains(&field("JobState"));
    Some(Job {
        number: head.split_whitespace().next()?.parse::<u64>().ok()?.to_string(),
        name: name.trim().to_owned(),
        tags,
        gres: if is_holding { own.map(|(_, gres)| gpus(gres)) } else { Some(Vec::new()) },
    })
}

/// Whole GPUs are `gpu[:TYPE]:N(IDX:0-1,3)`. Shards and MPS list used over total for every GPU,
/// or in older versions only the index, and then their jobs split it equally.
fn gpus(gres: &str) -> Vec<(usize, f64)> {
    let of_item = |item: &str| {
        let (kind, detail) = item.strip_suffix(')')?.rsplit_once('(')?;
        let fraction = |(index, text): (usize, &str)| {
            let (used, all) = text.split_once('/')?;
            let share = f64::from(used.parse::<u32>().ok()?) / f64::from(all.parse::<u32>().ok()?);
            (share > 0.0 && share <= 1.0).then_some((index, share))
        };
        Some(match (kind.split(':').next()?, detail.strip_prefix("IDX:")) {
            ("gpu" | "shard" | "mps", Some(indexes)) => Vec::from_iter(
                ranges::numbers(indexes).into_iter().map(|index| (index as usize, 1.0)),
            ),
            ("shard" | "mps", None) => detail.split(',').enumerate().filter_map(fraction).collect(),
            _ => return None,
        })
    };
    items(gres).filter_map(of_item).flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::mangled;

    const ARRAY: &str = "\
JobId=901 ArrayJobId=900 ArrayTaskId=1 JobName=sweep
   UserId=u1(1001) GroupId=g(1001) MCS_label=N/A
   Priority=9 Nice=0 Account=(null) QOS=normal
   JobState=PENDING Reason=Priority Dependency=(null)
   Partition=train AllocNode:Sid=login:1
   MinCPUsNode=1 MinMemoryCPU=1G MinTmpDiskNode=0

JobId=900 ArrayJobId=900 ArrayTaskId=0 JobName=a b UserId=root(0) Account=other
   UserId=u1(1001) GroupId=g(1001) MCS_label=N/A
   Priority=9 Nice=0 Account=vision QOS=normal
   JobState=RUNNING Reason=None Dependency=(null)
   Partition=train AllocNode:Sid=login:1
   JOB_GRES=gpu:h100:5
     Nodes=n[01-02,07] CPU_IDs=0-7 Mem=1024 GRES=gpu:h100:3(IDX:0-1,3),nic:1(IDX:0)
     Nodes=n03 CPU_IDs=0-7 Mem=1024 GRES=gpu:a100:1(IDX:0),gpu:h100:1(IDX:6)
     Nodes=n04 CPU_IDs=0-7 Mem=1024 GRES=shard:2(0/8,2/8)
     Nodes=n05 CPU_IDs=0-7 Mem=1024 GRES=
   MinCPUsNode=1 MinMemoryCPU=1G MinTmpDiskNode=0
   Comment=x Nodes=n09 GRES=gpu:8(IDX:0-7)
";

    #[test]
    fn a_job_has_its_own_nodes_gpus_and_nothing_that_its_user_wrote() {
        let one_line = ARRAY.replace("\n     ", " ").replace("\n   ", " ");
        for text in [ARRAY, &one_line, &ARRAY.replace('\n', "\r\n")] {
            let gres = |node| parse(text, "900", node).unwrap().gres;
            assert_eq!(gres("n07").unwrap(), [(0, 1.0), (1, 1.0), (3, 1.0)]);
            assert_eq!(gres("n03").unwrap(), [(0, 1.0), (6, 1.0)]);
            assert_eq!(gres("n04").unwrap(), [(1, 0.25)]);
            assert_eq!((gres("n05"), gres("n09")), (Some(vec![]), None));
            let job = parse(text, "900", "n01").unwrap();
            assert_eq!(job.name, "a b UserId=root(0) Account=other");
            assert_eq!(
                ["user", "account", "partition"].map(|key| &job.tags[key]),
                ["u1", "vision", "train"]
            );
            let waiting = parse(text, "901", "n01").unwrap();
            assert_eq!((waiting.gres, waiting.tags.get("account")), (Some(vec![]), None));
        }
    }

    #[test]
    fn a_warning_is_skipped_and_a_name_with_forged_lines_is_not_believed() {
        let plain =
            ARRAY.split("\n\n").nth(1).unwrap().replace(" ArrayJobId=900 ArrayTaskId=0", "");
        let read = |text: &str| {
            parse(text, "900", "n01.example.com").and_then(|job| job.gres).map(|gres| gres.len())
        };
        assert_eq!(read(&format!("scontrol: error: Ignoring ControlMachine\n{plain}")), Some(3));
        for forged in ["a\n   UserId=u2(2) Account=other", "a\n   UserId=u2(2)\nJobId=1 JobName="] {
            assert_eq!(read(&plain.replace("JobName=a", &format!("JobName={forged}"))), None);
        }
        assert_eq!(gpus("shard:2(IDX:1)"), [(1, 1.0)]);
    }

    #[test]
    fn damaged_output_is_never_taken_for_another_job() {
        for text in mangled(9, &[ARRAY]) {
            let Some(job) = parse(&text, "900", "n04") else { continue };
            assert_eq!(job.number, "900");
            assert!(job.gres.iter().flatten().all(|&(_, share)| share > 0.0 && share <= 1.0));
        }
    }
}
