//! The tools about single jobs: which, why slow, and why waiting.

use gpuherd_protocol::Metric;
use gpuherd_protocol::scheduling::{Allocation, State};
use rmcp::schemars::{self, JsonSchema};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::fleet::{brief, filter, finding, window};
use super::{Ask, Caller, ROWS, rows, text};
use crate::allocations::Listing;
use crate::error::Result;
use crate::findings::Standing;
use crate::findings::list::{self, FindingQuery};
use crate::fleet::{
    Derived, Filter, Fleet, Grouping, Measure, Order, Page, Question, WorkloadOrder, WorkloadQuery,
    WorkloadRow,
};

/// What tells one kind of slowness from another.
const SYMPTOMS: [Measure; 8] = [
    Measure::Metric(Metric::GraphicsActivity),
    Measure::Metric(Metric::WorkloadSmActivity),
    Measure::Metric(Metric::TensorActivity),
    Measure::Metric(Metric::DramActivity),
    Measure::Derived(Derived::MemoryUtilization),
    Measure::Metric(Metric::Power),
    Measure::Metric(Metric::Temperature),
    Measure::Metric(Metric::CpuTotal),
];

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Workloads {
    /// A job id, a user, or words in a name. The latest come first. Without it, those with the most idle cost do.
    search: Option<String>,
    /// The hours up to now. By default 24, or for a search as far back as its matches go.
    hours: Option<u16>,
    /// Filters such as "team:vision".
    #[serde(default)]
    tags: Vec<String>,
    /// 10 by default, and at most 25.
    limit: Option<usize>,
}

impl Ask for Workloads {
    const NAME: &'static str = "workloads";
    const DESCRIPTION: &'static str = "Finds pods, Slurm jobs, containers and processes that held GPUs, with the number that diagnose_workload takes.";

    async fn answer(self, caller: &Caller) -> Result<Value> {
        let (store, search) = (&caller.app.store, text(self.search));
        let order = if search.is_some() { WorkloadOrder::Recent } else { WorkloadOrder::IdleCost };
        let query = WorkloadQuery {
            search: search.unwrap_or_default(),
            ..WorkloadQuery::top(&filter(&self.tags)?, order, rows(self.limit))
        };
        let window = self.hours.map(|_| window(store, self.hours)).transpose()?;
        let table = Fleet::open(store, caller.bearer.access.audience())
            .await?
            .workloads(window, &query)
            .await?;
        Ok(json!({
            "from": table.from, "to": table.to, "currency": caller.bearer.home.currency, "count": table.row_count,
            "workloads": Vec::from_iter(table.rows.iter().map(|row| workload(caller, row))),
            "link": caller.link("/workloads", [("q", &*query.search)]),
        }))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Diagnosis {
    /// From the tool workloads. It is not the job's own id.
    number: i64,
}

impl Ask for Diagnosis {
    const NAME: &'static str = "diagnose_workload";
    const DESCRIPTION: &'static str = "Why one workload is slow or wasteful: what the rules found, its mean readings for each GPU, and its least busy GPU.";

    async fn answer(self, caller: &Caller) -> Result<Value> {
        let (store, audience) = (&caller.app.store, caller.bearer.access.audience());
        let (fleet, filter) =
            (Fleet::open(store, audience).await?, Filter::default().of_workloads([self.number]));
        let (row, life) = fleet.workload(self.number).await?;
        let answer =
            fleet.answer(life, Question::new(&filter, Grouping::Device, &SYMPTOMS)).await?;
        let (figures, least_busy) =
            (answer.figures(), Order { by: Some(SYMPTOMS[1]), descending: false });
        let slowest = answer.table(&Page { order: least_busy, limit: 1, cursor: None })?.rows.pop().map(|own| {
            let activity = own.figures.value(SYMPTOMS[1]).map(|value| value.number);
            json!({"host": own.host.map(|host| host.name), "index": own.index, SYMPTOMS[1].name(): activity})
        });
        let states = if row.workload.ended_at.is_some() {
            Standing::ALL.into()
        } else {
            vec![Standing::Open]
        };
        let found = list::page(
            store,
            audience,
            &FindingQuery { states, ..FindingQuery::open(&filter, ROWS.0) },
        )
        .await?;
        let reading = |measure: Measure| {
            (measure.name().to_owned(), json!(figures.value(measure).map(|value| value.number)))
        };
        Ok(json!({
            "workload": workload(caller, &row), "currency": figures.cost.currency,
            "findings": Vec::from_iter(found.findings.iter().map(|own| finding(caller, own))),
            "means": Map::from_iter(SYMPTOMS.map(reading)), "means_that_are_estimates": figures.estimated_metrics,
            "least_busy_gpu": slowest, "link": caller.link(&format!("/workloads/{}", self.number), []),
        }))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Waits {
    /// One allocation's id. Without it, the newest of those that wait.
    allocation: Option<u32>,
    team: Option<String>,
}

impl Ask for Waits {
    const NAME: &'static str = "why_waiting";
    const DESCRIPTION: &'static str = "Why requests to gpuherd's scheduler wait for GPUs, their places in the queue, and when they should start.";

    async fn answer(self, caller: &Caller) -> Result<Value> {
        let (scheduler, access) = (&caller.app.scheduler, &caller.bearer.access);
        let (allocations, has_more) = match self.allocation {
            Some(id) => (
                vec![
                    scheduler
                        .get(
                            access.organisation,
                            access.visible_teams(),
                            id.into(),
                            Default::default(),
                        )
                        .await?,
                ],
                false,
            ),
            None => {
                let listing = Listing {
                    states: vec![State::Queued],
                    team: text(self.team),
                    search: None,
                    before: None,
                    limit: ROWS.0,
                };
                let list = scheduler.list(access.organisation, listing).await?;
                (list.allocations, list.next.is_some())
            }
        };
        let allocation = |own: &Allocation| {
            json!({
                "id": own.id, "name": own.request.name, "team": own.request.team, "class": own.request.class,
                "gpus": own.request.share.map_or(json!(own.gpus()), |share| json!(share.fraction)), "state": own.state, "since": own.since, "reason": own.reason.message,
                "place_in_teams_queue": own.queue_position, "estimated_start": own.estimated_start,
                "link": caller.link(&format!("/scheduler/allocations/{}", own.id), []),
            })
        };
        Ok(
            json!({"allocations": Vec::from_iter(allocations.iter().map(allocation)), "has_more": has_more, "link": caller.link("/scheduler", [])}),
        )
    }
}

fn workload(
    caller: &Caller,
    WorkloadRow { workload: own, team, figures, .. }: &WorkloadRow,
) -> Value {
    json!({
        "number": own.number, "id": own.id, "name": own.name, "kind": own.kind, "team": team, "user": own.tags.get("user"),
        "started_at": own.started_at, "ended_at": own.ended_at, "figures": brief(figures),
        "link": caller.link(&format!("/workloads/{}", own.number), []),
    })
}
