//! What a connector is told, once its report has been planned for.

use std::collections::BTreeMap;
use std::sync::Arc;

use gpuherd_protocol::clusters::{Action, Order, Orders, Report};
use gpuherd_protocol::scheduling::Reason;
use gpuherd_scheduler::{JobId, Phase, Shape, TeamIndex};

use super::nodes::{self, Identity};
use super::reconcile::Reconciled;
use super::service::Scheduler;
use super::state::State;
use crate::accounts::OrganisationId;
use crate::error::Result;
use crate::ownership::RuleBook;

pub struct Answer {
    pub orders: Orders,
    /// In the report's order.
    pub nodes: Vec<Identity>,
}

/// Work of one team and shape waits for one reason, and finding that takes time with the pool's size.
type Reasons = BTreeMap<(TeamIndex, Arc<Shape>), Option<Reason>>;

impl Scheduler {
    pub async fn answer(
        &self,
        organisation: OrganisationId,
        cluster: &str,
        report: Arc<Report>,
        rules: RuleBook,
    ) -> Result<Answer> {
        let (name, cluster) = (cluster.to_owned(), cluster.to_owned());
        let change = move |state: &mut State| Ok(state.reconcile(&name, &report, &rules));
        let read = move |state: &mut State, Reconciled { nodes, units }| {
            let mut reasons = Reasons::new();
            let order = |(key, outcome)| match outcome {
                Ok(id) => Some((key, state.order(id, &mut reasons)?)),
                Err(reason) => Some((key, Order { reason, ..Order::default() })),
            };
            let units = units.into_iter().filter_map(order).collect();
            Ok(Answer { orders: Orders { units, cordons: state.cordoned_nodes(&cluster) }, nodes })
        };
        self.send(organisation, None, change, read).await
    }
}

impl State {
    fn order(&mut self, id: JobId, reasons: &mut Reasons) -> Option<Order> {
        let planner = &self.built().planner;
        let job = planner.job(id)?;
        let (action, why) = match job.status.phase {
            Phase::Waiting => {
                let why = reasons
                    .entry((job.team, Arc::clone(&job.shape)))
                    .or_insert_with(|| planner.why_waiting(id));
                (Action::Wait, why.clone())
            }
            Phase::Claiming(_) => (Action::Wait, planner.why_waiting(id)),
            Phase::Running => (Action::Run, None),
            Phase::Yielding => (Action::Yield, None),
            Phase::Ending => (Action::End, None),
        };
        let (record, most_grace) = (self.records.get(&id)?, self.terms.settings.max_grace_seconds);
        Some(Order {
            action,
            allocation: Some(id.to_string()),
            nodes: record.held().iter().map(|held| held.host.to_string()).collect(),
            gpus_per_node: record.request.gpus_per_host,
            grace_seconds: record.request.grace_seconds.unwrap_or(most_grace).min(most_grace),
            reason: why.unwrap_or_else(|| record.progress.reason.clone()),
            note: record.progress.tie.as_ref()?.note.clone(),
        })
    }

    /// A cluster cannot be told to avoid one GPU, so a cordon on a GPU closes its node.
    pub(super) fn cordoned_nodes(&self, cluster: &str) -> BTreeMap<String, String> {
        let by_host =
            BTreeMap::from_iter(self.terms.cordons.values().map(|own| (&own.host_id, own)));
        let cordoned = self.terms.clusters.get(cluster).into_iter().flatten().filter_map(|node| {
            let Identity { name, agent, .. } = &node.identity;
            let cordon = agent
                .as_ref()
                .and_then(|id| by_host.get(id))
                .or(by_host.get(&nodes::host_id(cluster, name)))?;
            Some((
                name.clone(),
                cordon.reason.clone().unwrap_or_else(|| format!("cordon {}", cordon.id)),
            ))
        });
        cordoned.collect()
    }
}
