//! The tools about the fleet and its findings.

use chrono::TimeDelta;
use rmcp::schemars::{self, JsonSchema};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Ask, Caller, rows, text};
use crate::clock::rfc3339;
use crate::error::Result;
use crate::findings::Finding;
use crate::findings::list::{self, FindingQuery};
use crate::fleet::{self, Derived, Figures, Filter, Fleet, Grouping, Page, Question};
use crate::parameters::storable;
use crate::telemetry::{Store, Window};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Summary {
    /// The hours up to now. By default 24.
    hours: Option<u16>,
    /// Filters such as "team:vision" or "cluster:east". The same key is OR, and different keys are AND.
    #[serde(default)]
    tags: Vec<String>,
    /// "host", or a tag's key such as "cluster", "team", "user" or "model". The rows that waste most come first.
    by: Option<String>,
    /// Rows: 10 by default, and at most 25.
    limit: Option<usize>,
}

impl Ask for Summary {
    const NAME: &'static str = "fleet";
    const DESCRIPTION: &'static str = "How the GPUs were used and what was wasted over recent hours, in all and by host or by any tag.";

    async fn answer(self, caller: &Caller) -> Result<Value> {
        let (store, by) = (&caller.app.store, text(self.by));
        let (window, filter) = (window(store, self.hours)?, filter(&self.tags)?);
        let grouping = match by.as_deref() {
            None => Grouping::Whole,
            Some("host") => Grouping::Host,
            Some(key) => Grouping::tag(key),
        };
        let fleet = Fleet::open(store, caller.bearer.access.audience()).await?;
        let answer = fleet
            .answer(window, Question::new(&filter, grouping, &[Derived::Waste.into()]))
            .await?;
        let funnel = fleet.funnel(&answer).await?;
        let edges = [window.from, window.to].map(rfc3339);
        let query = [("from", &*edges[0]), ("to", &*edges[1])]
            .into_iter()
            .chain(self.tags.iter().map(|tag| ("tag", &**tag)));
        let grouped = by.as_deref().map(|key| (if key == "host" { "by" } else { "group" }, key));
        let mut reply = json!({
            "from": funnel.from, "to": funnel.to, "currency": funnel.figures.cost.currency,
            "costs_hidden": !caller.bearer.access.sees_costs(), "all": brief(&funnel.figures),
            "unreported_gpu_hours": funnel.unreported.gpu_hours, "link": caller.link("/fleet", query.chain(grouped)),
        });
        if by.is_some() {
            let table = answer.table(&Page::largest(Derived::Waste, rows(self.limit)))?;
            reply["rows"] = table
                .rows
                .iter()
                .map(|row| json!({"name": row.name, "figures": brief(&row.figures)}))
                .collect();
            reply["row_count"] = table.row_count.into();
        }
        Ok(reply)
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Findings {
    /// Filters such as "team:vision" or "host:gpu-01".
    #[serde(default)]
    tags: Vec<String>,
    /// 10 by default, and at most 25.
    limit: Option<usize>,
}

impl Ask for Findings {
    const NAME: &'static str = "findings";
    const DESCRIPTION: &'static str = "The open recommendations on waste, slow work, failing hardware and budgets, the largest saving first.";

    async fn answer(self, caller: &Caller) -> Result<Value> {
        let query = FindingQuery::open(&filter(&self.tags)?, rows(self.limit));
        let page = list::page(&caller.app.store, caller.bearer.access.audience(), &query).await?;
        Ok(json!({
            "open_count": page.totals.count, "critical_count": page.totals.critical_count,
            "currency": page.totals.currency, "saving_per_month": page.totals.monthly_saving,
            "findings": Vec::from_iter(page.findings.iter().map(|own| finding(caller, own))),
            "link": caller.link("/recommendations", self.tags.iter().map(|tag| ("tag", &**tag))),
        }))
    }
}

pub fn window(store: &Store, hours: Option<u16>) -> Result<Window> {
    let (now, hours) = (store.clock.now(), hours.unwrap_or(24).max(1));
    fleet::window(store, Some(now - TimeDelta::hours(hours.into())), Some(now))
}

pub fn filter(tags: &[String]) -> Result<Filter> {
    Filter::parse(Vec::from_iter(tags.iter().map(|tag| storable(tag))).iter().map(String::as_str))
}

pub fn brief(
    Figures { devices, gpu_hours: hours, cost, effective_estimated, .. }: &Figures,
) -> Value {
    let mut brief = json!({
        "gpus": devices.total, "gpu_hours": hours.total, "active_gpu_hours": hours.active,
        "effective_gpu_hours": hours.effective, "idle_gpu_hours": hours.idle,
        "unallocated_gpu_hours": hours.unallocated, "cost": cost.total, "waste_cost": cost.waste,
    });
    let caveats = [
        ("unknown_gpu_hours", hours.unknown),
        ("unpriced_gpu_hours", cost.unpriced_gpu_hours),
        ("gpu_hours_at_estimated_prices", cost.estimated_gpu_hours),
    ];
    caveats
        .into_iter()
        .filter(|own| own.1 > 0.0)
        .for_each(|(name, hours)| brief[name] = hours.into());
    if *effective_estimated {
        brief["effective_is_estimate"] = true.into();
    }
    brief
}

pub fn finding(caller: &Caller, finding: &Finding) -> Value {
    let own = &finding.description;
    json!({
        "title": finding.title, "severity": finding.severity, "state": finding.state, "about": own.subject.name,
        "owner": own.owner.words(), "detail": own.words.detail, "next_step": own.words.next_step,
        "saving_per_month": finding.monthly_saving, "saving_is_estimate": own.saving_estimated,
        "link": caller.link(&format!("/recommendations/{}", finding.id), []),
    })
}
