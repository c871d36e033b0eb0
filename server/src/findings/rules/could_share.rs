use gpuherd_scheduler::PoolName;
use gpuherd_scheduler::words::counted;

use super::prelude::*;
use crate::sharing::proposals::{Member, Proposal};

pub static RULE: Rule = Rule {
    name: "could_share",
    rank: 210,
    title: "Workloads could share GPUs",
    meaning: "Workloads with one GPU each are likely safe together, in pairs or in MIG slices, at a slowdown of at most 20%.",
    severity: Severity::Info,
    hold_seconds: Some(6 * HOUR),
    saves: Some(|gpu, _| Some(gpu.freed_by_sharing)),
    graph: &[Of(GraphicsActivity), Measure::Derived(Derived::MemoryUtilization)],
    source: Source::Present(sight),
    ..Rule::of(Provisioning)
};

const MOST_NAMED: usize = 3;

fn sight(&Present { roster, .. }: &Present, _: Limits) -> Vec<Sighting> {
    let mut by_pool = BTreeMap::<_, Vec<_>>::new();
    for own in &roster.proposals {
        by_pool
            .entry(PoolName { cluster: own.cluster.clone(), model: own.model.clone() })
            .or_default()
            .push(own);
    }
    let sighting = |(pool, all): (PoolName, Vec<&Proposal>)| {
        let members = Vec::from_iter(all.iter().flat_map(|own| &own.members));
        let team = members[0]
            .team
            .clone()
            .filter(|team| members.iter().all(|own| own.team.as_ref() == Some(team)));
        let mut named = Vec::from_iter(all.iter().take(MOST_NAMED).map(|own| describe(own)));
        named.extend(all.get(MOST_NAMED).map(|_| format!("and {} more", all.len() - MOST_NAMED)));
        let detail = format!(
            "{} workloads could do with {}, which frees {}: {}.",
            members.len(),
            counted(all.len(), "GPU"),
            members.len() - all.len(),
            named.join("; ")
        );
        let next_step = "See each under Workloads, Sharing. If their owners agree, ask for fractions with a slowdown budget, or for those slices.";
        let all_began =
            |own: &&Proposal| own.members.iter().map(|member| member.started_at.timestamp()).max();
        Sighting {
            key: serde_json::json!([pool.cluster, pool.model]).to_string(),
            subject: Subject::of_pool(&pool, None),
            gpus: members.iter().filter_map(|own| roster.find(&own.device)).collect(),
            since: all.iter().filter_map(all_began).min(),
            team,
            words: Words::new(detail, next_step),
        }
    };
    by_pool.into_iter().map(sighting).collect()
}

fn describe(Proposal { mode, members, .. }: &Proposal) -> String {
    let one = |Member { name, slice, .. }: &Member| {
        slice.as_ref().map_or(name.clone(), |slice| format!("{name} on {slice}"))
    };
    format!("{} by {}", Vec::from_iter(members.iter().map(one)).join(" with "), mode.label())
}

#[cfg(test)]
#[test]
fn table() {
    use gpuherd_protocol::sharing::Mode;
    let found = |host: &str, is_running: bool| {
        let mut roster = super::testing::roster(host, 0);
        let workload = roster.hosts[0].trace.workload_ids[0] + i64::from(!is_running);
        let member = |gpu: &Gpu| Member {
            workload,
            name: format!("job-{}", gpu.index),
            device: gpu.uuid.to_string(),
            ..Member::default()
        };
        let members = roster.gpus.iter().map(member).collect();
        roster.add_proposals(vec![Proposal {
            cluster: "east".into(),
            model: "H100".into(),
            mode: Mode::TimeSlice,
            members,
        }]);
        let found = sight(&Present { now: 0, roster: &roster, pools: &[] }, Limits(&[]));
        found.first().map(|own| {
            (
                own.words.detail.clone(),
                roster.gpus.iter().map(|gpu| gpu.freed_by_sharing).sum::<f64>(),
            )
        })
    };
    let detail =
        "2 workloads could do with 1 GPU, which frees 1: job-0 with job-1 by time-slicing.";
    assert_eq!(found("graphics=20 x2", true), Some((detail.into(), 1.0)));
    assert_eq!(
        [found("graphics=20 x2", false), found("personal graphics=20 x2", true)],
        [None, None]
    );
}
