//! What a rule is: pure functions that judge readings and word a finding, and its thresholds.

use std::collections::BTreeMap;

use gpuherd_protocol::Metric;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::case::{Case, Member, Subject, Words};
use super::hold::{Run, Verdict};
use super::roster::{Gpu, Roster};
use super::seen::Seen;
use crate::allocations::Pressure;
use crate::fleet::Measure;

pub const MINUTE: u32 = 60;
pub const HOUR: u32 = 60 * MINUTE;

/// Why a rule could not run, by its name.
pub type Failures = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = FindingKind)]
pub enum Kind {
    Provisioning,
    Performance,
    Hardware,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Info,
    #[default]
    Warning,
    Critical,
}

pub struct Rule {
    pub name: &'static str,
    /// The lowest runs first, so causes rank before their symptoms. Where two could save on one GPU, the first does.
    pub rank: u16,
    pub title: &'static str,
    /// When it fires, in a sentence or two.
    pub meaning: &'static str,
    pub kind: Kind,
    pub severity: Severity,
    /// `None` for what has no length, and fires at once.
    pub hold_seconds: Option<u32>,
    pub clear_seconds: u32,
    pub thresholds: &'static [Threshold],
    /// A GPU that one of these has found needs no word from this one. They must rank before it.
    pub yields_to: &'static [&'static Rule],
    /// The share of a GPU's price that following the advice saves.
    pub saves: Option<fn(&Gpu, &Member) -> Option<f64>>,
    /// Its GPUs are not fit for work.
    pub fault: Option<Fault>,
    pub graph: &'static [Measure],
    pub source: Source,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Each piece of evidence is a fault of its own.
    Event,
    /// It is one fault for as long as it lasts.
    Lasting,
}

pub enum Source {
    History(History),
    /// How things stand, for what leaves no readings.
    Present(fn(&Present, Limits) -> Vec<Sighting>),
}

pub struct History {
    pub subject: Grouping,
    pub reads: &'static [Metric],
    pub judge: Judge,
    pub excuse: Option<fn(&Run) -> bool>,
    /// `None` if, seen whole, it is not this rule's case after all.
    pub words: fn(&Case) -> Option<Words>,
}

/// What one finding is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grouping {
    /// The rule sees holders' parts, a workload's together. Under the others it sees a host's GPUs.
    Workload,
    Host,
    /// The GPU's holder at the time if it had just one, and otherwise its host.
    Culprit,
    /// One team's part of a pool.
    Pool,
}

pub enum Judge {
    Each(fn(&Seen, Limits) -> Option<Verdict>),
    /// One verdict for each, or none at all.
    Together(fn(&[Seen], Limits) -> Vec<Option<Verdict>>),
}

pub struct Present<'a> {
    pub now: i64,
    pub roster: &'a Roster,
    pub pools: &'a [Pressure],
}

pub struct Sighting {
    pub key: String,
    pub subject: Subject,
    /// Places in the roster.
    pub gpus: Vec<usize>,
    /// Where that is known. Otherwise it counts from the pass that first saw it.
    pub since: Option<i64>,
    pub team: Option<String>,
    pub words: Words,
}

#[derive(Clone, Copy, Debug)]
pub struct Threshold {
    pub name: &'static str,
    pub label: &'static str,
    pub unit: &'static str,
    pub default: f32,
    /// The least is zero.
    pub most: f32,
}

/// The thresholds in force, in the rule's order.
#[derive(Clone, Copy)]
pub struct Limits<'a>(pub &'a [f32]);

impl Limits<'_> {
    pub fn get<const N: usize>(self) -> [f32; N] {
        debug_assert_eq!(self.0.len(), N);
        std::array::from_fn(|at| self.0[at])
    }
}

impl Threshold {
    pub const fn percent(name: &'static str, label: &'static str, default: f32) -> Self {
        Self { name, label, unit: "%", default, most: 100.0 }
    }

    pub const fn per_hour(name: &'static str, label: &'static str, default: f32) -> Self {
        Self { name, label, unit: "an hour", default, most: 1e9 }
    }

    pub const fn celsius(name: &'static str, label: &'static str, default: f32) -> Self {
        Self { name, label, unit: "°C", default, most: 150.0 }
    }
}

impl Rule {
    /// What most rules have. Each says what it is, and how it differs.
    pub const fn of(kind: Kind) -> Self {
        Self {
            name: "",
            rank: u16::MAX,
            title: "",
            meaning: "",
            kind,
            severity: Severity::Warning,
            hold_seconds: Some(HOUR),
            clear_seconds: 30 * MINUTE,
            thresholds: &[],
            yields_to: &[],
            saves: None,
            fault: None,
            graph: &[],
            source: Source::Present(|_, _| Vec::new()),
        }
    }

    pub fn history(&self) -> Option<&History> {
        if let Source::History(history) = &self.source { Some(history) } else { None }
    }
}

impl Source {
    pub const fn history(
        subject: Grouping,
        reads: &'static [Metric],
        judge: Judge,
        words: fn(&Case) -> Option<Words>,
    ) -> Self {
        Self::History(History { subject, reads, judge, excuse: None, words })
    }
}

pub fn full_price(_: &Gpu, _: &Member) -> Option<f64> {
    Some(1.0)
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::Provisioning, Self::Performance, Self::Hardware];

    pub fn name(self) -> &'static str {
        match self {
            Self::Provisioning => "provisioning",
            Self::Performance => "performance",
            Self::Hardware => "hardware",
        }
    }
}

impl Severity {
    pub const ALL: [Self; 3] = [Self::Info, Self::Warning, Self::Critical];

    pub fn name(self) -> &'static str {
        match self {
            Self::Info => "info",
            Self::Warning => "warning",
            Self::Critical => "critical",
        }
    }
}
