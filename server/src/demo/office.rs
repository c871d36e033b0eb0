//! What the simulated organisation's admin has set up and done.

use std::time::Duration;

use chrono_tz::UTC;
use gpuherd_protocol::Tags;
use tracing::info;

use super::{sharing, site};
use crate::accounts::{Access, OrganisationId};
use crate::billing::closing;
use crate::clock::from_unix;
use crate::cost::budgets::{self, BudgetTerms};
use crate::cost::calendar::{Month, span};
use crate::cost::carbon::{self, Factor};
use crate::cost::commitments::{self, NewCommitment};
use crate::cost::prices::{self, NewPrice};
use crate::cost::settings::{self, CostSettingsChange};
use crate::error::Result;
use crate::findings::Severity;
use crate::money::Cents;
use crate::notify::Courier;
use crate::notify::destinations::{DestinationKind, NewDestination};
use crate::ownership::{self, NewRule, RuleKey};
use crate::telemetry::{DAY, Store, Window, rebuild};

/// Unless an earlier demo has.
pub async fn furnish(
    store: &Store,
    courier: &Courier,
    organisation: OrganisationId,
    committed_from: i64,
) -> Result<()> {
    let pool = &store.pool;
    if !prices::list(pool, organisation).await?.is_empty() {
        return Ok(());
    }
    // The lab keeps its built-in estimate, to show how one is marked.
    for (cluster, per_gpu_hour) in [(site::EAST, 4.2), (sharing::CLUSTER, 3.4), ("west", 2.6)] {
        let tags = Tags::from([("cluster".into(), cluster.into())]);
        let price = NewPrice { tags, per_gpu_hour: Some(per_gpu_hour), ..NewPrice::default() };
        prices::create(pool, organisation, price, store.clock.now()).await?;
    }
    for team in ["vision", "speech", "recsys"] {
        let (value, team) = (format!("{team}-*"), team.to_owned());
        let rule = NewRule { key: RuleKey::Account, value, team, from: None };
        ownership::create(pool, organisation, rule).await?;
    }
    commit_and_budget(store, organisation, committed_from).await?;
    let region = Some("dc-1".into());
    let lab = Factor { id: None, provider: None, region, pue: 1.5, grams_per_kwh: 350.0 };
    carbon::set(pool, organisation, lab).await?;
    if courier.only_logs_mail() {
        courier.add_destination(store, organisation, on_call()).await?;
    }
    Ok(())
}

/// More H100s are committed than east has, and llm's budget is less than its month costs.
async fn commit_and_budget(store: &Store, organisation: OrganisationId, from: i64) -> Result<()> {
    let commitment = NewCommitment {
        name: Some("East capacity block".into()),
        model: None,
        tags: Tags::from([("cluster".into(), site::EAST.into())]),
        gpus: 240,
        per_gpu_hour: 3.9,
        currency: None,
        from: from_unix(from),
        to: from_unix((from / DAY + 180) * DAY),
    };
    commitments::create(&store.pool, organisation, commitment).await?;
    for (team, monthly, borrow_limit_when_spent) in
        [("llm", 300_000.0, None), ("vision", 400_000.0, Some(8))]
    {
        let terms = BudgetTerms {
            monthly: Cents::nearest(monthly),
            borrow_limit_when_spent,
            currency: None,
        };
        budgets::set(&store.pool, organisation, team.into(), terms).await?;
    }
    let discount =
        CostSettingsChange { borrow_discount_percent: Some(25.0), ..CostSettingsChange::default() };
    settings::change(&store.pool, organisation, discount).await.map(drop)
}

fn on_call() -> NewDestination {
    NewDestination {
        name: "On call (simulated: mail goes to the server's log)".into(),
        kind: DestinationKind::Email,
        url: None,
        addresses: vec!["on-call@example.com".into()],
        domain: None,
        teams: Vec::new(),
        least_severity: Severity::Critical,
        tags: Tags::new(),
        digest: true,
    }
}

pub fn last_month(now: i64) -> (Month, Window) {
    let month = Month::at(now, UTC).previous();
    (month, span(&month.edges(UTC)))
}

/// A visitor or an earlier demo may have closed a month, so a refusal is no fault.
pub async fn close_last_month(store: &Store, organisation: OrganisationId) {
    let (month, window) = last_month(store.clock.unix());
    while !matches!(rebuild::is_pending(&store.pool, organisation, window).await, Ok(false)) {
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    let by = Access::outside(organisation, "the demo");
    if closing::close(store, &by, month, Vec::new()).await.is_ok() {
        info!("{} is closed", month.label());
    }
}
