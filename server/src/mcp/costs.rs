//! The tools about money, and about whether to spend more of it.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use rmcp::schemars::{self, JsonSchema};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Ask, Caller, ROWS, rows, text};
use crate::billing::outlook::{self, Forecaster};
use crate::billing::{Charges, LineKind, Per, Statement, StatementQuery};
use crate::cost::budgets::Budget;
use crate::error::Result;
use crate::money::Cents;
use crate::ownership::TEAM;
use crate::what_if::{Question, ScenarioOutcome, ScenarioQuestion, runs};

/// Under the time for which clients wait for a tool.
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Costs {
    /// Such as "2026-11". By default the present month.
    month: Option<String>,
    /// A tag's key: "team" (the default), "user", "namespace", "account" or any other.
    by: Option<String>,
    /// Of the largest groups: 10 by default, and at most 25.
    limit: Option<usize>,
}

impl Ask for Costs {
    const NAME: &'static str = "costs";
    const DESCRIPTION: &'static str = "Who spent what in a calendar month, with energy and CO2e, and a forecast for the present month.";

    async fn answer(self, caller: &Caller) -> Result<Value> {
        let (store, access) = (&caller.app.store, &caller.bearer.access);
        access.check_sees_costs()?;
        let (month, by) = (
            text(self.month).map(|text| text.parse()).transpose()?,
            text(self.by).unwrap_or(TEAM.into()),
        );
        let statement = Statement::of(
            store,
            access.organisation,
            StatementQuery { month, by, unallocated: None },
        )
        .await?;
        let (mut lines, total) = statement.lines(Per::Month);
        let groups = lines.partition_point(|line| line.id.kind == LineKind::Group);
        // The group with no name comes last in a statement, however large.
        lines[..groups].sort_by_key(|line| Reverse(line.charges.total));
        let rest = Vec::from_iter(lines.drain(rows(self.limit).min(groups)..groups));
        let forecast = Forecaster::new(store, access.organisation, &statement)
            .await?
            .forecast(None, total.total);
        let figures = |own: &Charges| {
            json!({
                "cost": (!own.is_unpriced()).then_some(own.total), "of_which_idle": own.idle, "gpu_hours": own.gpu_hours + own.unallocated_gpu_hours,
                "energy_kwh": own.energy_kwh, "co2e_tonnes_estimate": own.co2e_tonnes,
            })
        };
        Ok(json!({
            "month": statement.month, "by": statement.by, "closed": statement.closed.is_some(),
            "currency": statement.basis.settings.currency, "total": figures(&total), "forecast_cost_at_month_end": forecast,
            "unpriced_gpu_hours": total.unpriced_gpu_hours, "gpu_hours_at_estimated_prices": total.estimated_gpu_hours,
            "lines": Vec::from_iter(lines.iter().take(2 * ROWS.1).map(|line| json!({"name": line.label, "figures": figures(&line.charges)}))),
            "other_groups": {"count": rest.len(), "cost": rest.iter().map(|line| line.charges.total).sum::<Cents>()},
            "link": caller.link("/costs", [("month", &*statement.month.to_string()), ("by", &statement.by)]),
        }))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Budgets {
    /// By default all, those furthest through their budgets first.
    team: Option<String>,
}

impl Ask for Budgets {
    const NAME: &'static str = "budgets";
    const DESCRIPTION: &'static str =
        "Each team's budget for this month, what it has spent, and where it is heading.";

    async fn answer(self, caller: &Caller) -> Result<Value> {
        caller.bearer.access.check_sees_costs()?;
        let mut budgets = outlook::review(&caller.app.store, caller.bearer.home.id).await?;
        budgets.retain(|own| self.team.as_ref().is_none_or(|team| *team == own.team));
        let spent = |own: &Budget| own.outlook.map_or(0.0, |outlook| own.percent(outlook.spent));
        budgets.sort_by(|a, b| spent(b).total_cmp(&spent(a)));
        Ok(json!({
            "currency": caller.bearer.home.currency, "count": budgets.len(),
            "budgets": budgets[..budgets.len().min(ROWS.1)], "link": caller.link("/costs/budgets", []),
        }))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WhatIf {
    /// Of a what-if that was still running. With it, nothing else is needed.
    id: Option<i64>,
    /// With model, the pool. By default the largest.
    cluster: Option<String>,
    /// In full, such as "NVIDIA H100 80GB HBM3".
    model: Option<String>,
    /// Of history. By default 30.
    days: Option<u32>,
    /// Another size of the pool to try, in all and not in addition.
    gpus: Option<u32>,
    /// Today's demand is 100.
    demand_percent: Option<u32>,
    /// The mean wait that the smallest fleet must keep to. By default 30.
    target_wait_minutes: Option<f64>,
}

impl Ask for WhatIf {
    const NAME: &'static str = "what_if";
    const IS_QUERY: bool = false;
    const DESCRIPTION: &'static str = "Whether to buy more GPUs or share better. It replays a pool's own history in \
        silos, shared, on the smallest fleet that meets a target, and on another size or demand. If its state is \
        not yet done, call it again with the id.";

    async fn answer(self, caller: &Caller) -> Result<Value> {
        let (store, access, started) = (&caller.app.store, &caller.bearer.access, Instant::now());
        let (Self { id, cluster, model, days, gpus, demand_percent, target_wait_minutes }, usual) =
            (self, Question::default());
        let asked = ScenarioQuestion { gpus, demand_percent, ..ScenarioQuestion::default() };
        let question = Question {
            days: days.unwrap_or(usual.days),
            demand_percent: demand_percent.unwrap_or(usual.demand_percent),
            target_wait_minutes: target_wait_minutes.unwrap_or(usual.target_wait_minutes),
            scenarios: Vec::from_iter(gpus.or(demand_percent).map(|_| asked)),
            cluster,
            model,
            ..usual
        };
        let mut run = match id {
            Some(id) => runs::get(&store.pool, access.audience(), id).await?,
            None => runs::start(store, access, question).await?,
        };
        while run.is_unfinished() && started.elapsed() < PATIENCE {
            tokio::time::sleep(Duration::from_millis(250)).await;
            run = runs::get(&store.pool, access.audience(), run.id).await?;
        }
        let scenario = |own: &ScenarioOutcome| {
            let longest = own.teams.iter().max_by(|a, b| {
                a.figures
                    .mean_wait_minutes
                    .unwrap_or(0.0)
                    .total_cmp(&b.figures.mean_wait_minutes.unwrap_or(0.0))
            });
            json!({
                "name": own.name, "demand_percent": own.demand_percent, "figures": own.figures,
                "cost_per_year": own.yearly_cost, "jobs_too_large_to_run": own.unfit_jobs,
                "team_that_waits_longest": longest.map(|own| json!({"team": own.team, "mean_wait_minutes": own.figures.mean_wait_minutes})),
            })
        };
        let outcome = run.outcome.map(|own| {
            json!({
                "replayed": own.source, "days": own.days, "currency": own.currency, "price_is_estimate": own.price_estimated,
                "scenarios": Vec::from_iter(own.scenarios.iter().map(scenario)), "assumptions": own.assumptions,
            })
        });
        Ok(json!({
            "id": run.id, "state": run.state, "progress_percent": run.progress_percent, "failure": run.failure,
            "outcome": outcome, "link": caller.link(&format!("/costs/what-if/{}", run.id), []),
        }))
    }
}
