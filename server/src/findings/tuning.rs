//! What an organisation has changed about its rules.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sqlx::PgPool;
use sqlx::types::Json;
use utoipa::ToSchema;

use super::hold::Holds;
use super::rule::{Failures, HOUR, Kind, Limits, MINUTE, Rule, Severity, Threshold};
use super::rules;
use crate::accounts::OrganisationId;
use crate::error::{Error, Result, require};

/// A pass reads a day of metrics, and a week of states.
const LONGEST_ON_METRICS: u32 = 24 * HOUR;
const LONGEST_ON_STATES: u32 = 6 * 24 * HOUR;
/// Any shorter, and one odd sample would open or close a finding.
const SHORTEST: u32 = MINUTE;

/// It replaces all that was set for the rule. What is left out has its default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Tuning {
    pub enabled: Option<bool>,
    /// Of unbroken evidence, before a finding opens.
    pub hold_seconds: Option<u32>,
    /// Of readings that are clear, before it closes.
    pub clear_seconds: Option<u32>,
    pub thresholds: BTreeMap<String, f64>,
}

/// By rule.
pub type Tunings = BTreeMap<String, Tuning>;

/// A rule as it runs for one organisation.
#[derive(Clone)]
pub struct Tuned {
    pub rule: &'static Rule,
    pub enabled: bool,
    pub holds: Holds,
    values: Vec<f32>,
}

impl Tuning {
    pub fn check(&self, rule: &Rule) -> Result<()> {
        let name = rule.name;
        require!(
            self.hold_seconds.is_none() || rule.hold_seconds.is_some(),
            "hold_seconds: {name} fires at once; leave it out"
        );
        let reads_metrics = rule.history().is_some_and(|history| !history.reads.is_empty());
        let most = if reads_metrics { LONGEST_ON_METRICS } else { LONGEST_ON_STATES };
        let holds = [
            ("hold_seconds", self.hold_seconds, most),
            ("clear_seconds", self.clear_seconds, LONGEST_ON_METRICS),
        ];
        for (field, asked, most) in holds {
            let (seconds, hours) = (asked.unwrap_or(SHORTEST), most / HOUR);
            require!(
                (SHORTEST..=most).contains(&seconds),
                "{field}: is {seconds}; use {SHORTEST} to {most}, which is a minute to {hours} hours"
            );
        }
        for (key, value) in &self.thresholds {
            let Some(own) = rule.thresholds.iter().find(|own| own.name == key) else {
                let known = Vec::from_iter(rule.thresholds.iter().map(|own| own.name)).join(", ");
                let fix =
                    if known.is_empty() { "it has none".into() } else { format!("use {known}") };
                return Err(Error::Invalid(format!("thresholds.{key}: is not {name}'s; {fix}")));
            };
            require!(
                (0.0..=own.most.into()).contains(value),
                "thresholds.{key}: is {value}; use 0 to {}",
                own.most
            );
        }
        Ok(())
    }
}

impl Tuned {
    pub fn new(rule: &'static Rule, tuning: &Tuning) -> Self {
        let value = |own: &Threshold| {
            tuning.thresholds.get(own.name).map_or(own.default, |&value| value as f32)
        };
        Self {
            rule,
            enabled: tuning.enabled.unwrap_or(true),
            holds: Holds {
                open_seconds: tuning.hold_seconds.or(rule.hold_seconds).unwrap_or(0),
                clear_seconds: tuning.clear_seconds.unwrap_or(rule.clear_seconds),
                excuse: rule.history().and_then(|history| history.excuse),
            },
            values: rule.thresholds.iter().map(value).collect(),
        }
    }

    /// Every rule, in order.
    pub fn all(tunings: &Tunings) -> Vec<Self> {
        let none = Tuning::default();
        let tuned =
            |&rule: &&'static Rule| Self::new(rule, tunings.get(rule.name).unwrap_or(&none));
        rules::ALL.iter().map(tuned).collect()
    }

    pub fn limits(&self) -> Limits<'_> {
        Limits(&self.values)
    }
}

pub async fn load(pool: &PgPool, organisation: OrganisationId) -> Result<Tunings> {
    let query = sqlx::query_scalar("SELECT tunings FROM advisors WHERE organisation_id = $1");
    let found = query.bind(organisation).fetch_optional(pool).await?;
    Ok(found.map(|Json(tunings)| tunings).unwrap_or_default())
}

pub async fn set(
    pool: &PgPool,
    organisation: OrganisationId,
    rule: &'static Rule,
    tuning: &Tuning,
) -> Result<RuleView> {
    tuning.check(rule)?;
    let query = sqlx::query(
        "INSERT INTO advisors (organisation_id, tunings) VALUES ($1, $2)
         ON CONFLICT (organisation_id) DO UPDATE SET tunings = advisors.tunings || $2, due_at = 0",
    );
    let change = Json(BTreeMap::from([(rule.name, tuning)]));
    query.bind(organisation).bind(change).execute(pool).await?;
    Ok(Tuned::new(rule, tuning).view(&Failures::new()))
}

#[derive(Debug, Serialize, ToSchema)]
pub struct RuleView {
    pub name: &'static str,
    pub title: &'static str,
    pub meaning: &'static str,
    pub kind: Kind,
    pub severity: Severity,
    pub enabled: bool,
    /// Null for a rule that fires at once.
    pub hold_seconds: Option<u32>,
    pub clear_seconds: u32,
    pub default_hold_seconds: Option<u32>,
    pub default_clear_seconds: u32,
    pub thresholds: Vec<ThresholdView>,
    /// Whether the organisation has changed any of it.
    pub changed: bool,
    /// Why it could not run in the last pass.
    pub failure: Option<String>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct ThresholdView {
    pub name: &'static str,
    pub label: &'static str,
    pub unit: &'static str,
    pub value: f32,
    pub default: f32,
    /// The least is zero.
    pub most: f32,
}

impl Tuned {
    pub fn view(&self, failures: &Failures) -> RuleView {
        let &Rule {
            name,
            title,
            meaning,
            kind,
            severity,
            hold_seconds,
            clear_seconds,
            thresholds,
            ..
        } = self.rule;
        let (holds, usual) = (self.holds, Self::new(self.rule, &Tuning::default()));
        let threshold = |(&Threshold { name, label, unit, default, most }, &value)| ThresholdView {
            name,
            label,
            unit,
            value,
            default,
            most,
        };
        RuleView {
            name,
            title,
            meaning,
            kind,
            severity,
            enabled: self.enabled,
            hold_seconds: hold_seconds.map(|_| holds.open_seconds),
            clear_seconds: holds.clear_seconds,
            default_hold_seconds: hold_seconds,
            default_clear_seconds: clear_seconds,
            thresholds: thresholds.iter().zip(&self.values).map(threshold).collect(),
            changed: (self.enabled, holds.open_seconds, holds.clear_seconds, &self.values)
                != (true, usual.holds.open_seconds, clear_seconds, &usual.values),
            failure: failures.get(name).cloned(),
        }
    }
}
