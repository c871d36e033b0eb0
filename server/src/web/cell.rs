//! A figure ready to show: its text, and why it is marked or missing.

use gpuherd_protocol::Scope;

use super::format;
use super::link::Link;
use crate::fleet::{Derived, Figures, Measure, Value};
use crate::money::Currency;

pub struct Cell {
    pub text: String,
    pub class: &'static str,
    pub note: Option<&'static str>,
    /// From 0 to 100, for a share.
    pub bar: Option<f64>,
}

/// A labelled figure, which may lead somewhere.
pub struct Tile {
    pub label: &'static str,
    pub meaning: &'static str,
    pub cell: Cell,
    pub link: Option<Link>,
    pub current: bool,
}

impl Cell {
    pub fn of(figures: &Figures, measure: impl Into<Measure>) -> Self {
        let measure = measure.into();
        Self::new(measure, figures.value(measure), figures.cost.currency)
    }

    /// An amount of money, or the GPU-hours behind it where there is none.
    pub fn or_hours(figures: &Figures, measure: Measure, gpu_hours: f64) -> Self {
        let cell = Self::of(figures, measure);
        let in_hours = || Self {
            text: format::quantity("h", gpu_hours),
            class: "",
            note: Some("GPU-hours."),
            bar: None,
        };
        if figures.value(measure).is_some() { cell } else { in_hours() }
    }

    /// One of the amounts in `figures.cost`, with its hours.
    pub fn money(amount: Option<f64>, gpu_hours: f64, figures: &Figures) -> Self {
        let value = amount.map(|number| Value {
            number,
            estimated: figures.cost.estimated_gpu_hours > 0.0 && number > 0.0,
            partial: figures.cost.unpriced_gpu_hours > 0.0 && gpu_hours > 0.0,
        });
        Self::new(Derived::TotalCost.into(), value, figures.cost.currency)
    }

    pub fn new(measure: Measure, value: Option<Value>, currency: Currency) -> Self {
        let [absent, partial, estimate] = match measure.unit() {
            "money" => [
                "There is no price for this model, or only admins see costs. Both are in Settings.",
                "Leaves out hours that have no price.",
                "At a built-in price, which is an estimate.",
            ],
            "t" => [
                "No energy was reported, or this region has no carbon factor. Set one in Settings.",
                "An estimate, which leaves out GPUs with no energy reading or no carbon factor.",
                "An estimate.",
            ],
            _ => [
                "Not reported.",
                "Leaves out GPUs that do not report it.",
                "An estimate: some of it is not measured directly.",
            ],
        };
        let Some(value) = value else {
            return Self {
                text: format::ABSENT.to_owned(),
                class: "absent",
                note: Some(absent),
                bar: None,
            };
        };
        let (class, note) = match value {
            Value { partial: true, estimated: true, .. } => ("partial estimate", Some(partial)),
            Value { partial: true, .. } => ("partial", Some(partial)),
            Value { estimated: true, .. } => ("estimate", Some(estimate)),
            Value { number, .. }
                if number > 0.0 && ["errors", "flag"].contains(&measure.unit()) =>
            {
                ("fault", None)
            }
            _ => ("", None),
        };
        let bar = (measure.unit() == "%").then(|| value.number.min(100.0));
        Self { text: format::quantity(measure.unit_in(currency), value.number), class, note, bar }
    }
}

impl Tile {
    pub fn of(figures: &Figures, measure: Measure) -> Self {
        let (label, meaning) = (measure.label(), measure.meaning());
        Self { label, meaning, cell: Cell::of(figures, measure), link: None, current: false }
    }
}

/// Every measure under a heading, for menus.
pub fn menu() -> [(&'static str, Vec<Measure>); 6] {
    let heading = |measure: Measure| match (measure, measure.unit()) {
        _ if measure.is_of_holders() => "Workloads",
        (Measure::Metric(metric), _) if metric.spec().scope == Scope::Host => "Host",
        (Measure::Metric(metric), _) if metric.spec().scope == Scope::Engine => "Activity",
        (Measure::Derived(Derived::Usage | Derived::IdleShare), _)
        | (_, "GPUs" | "h" | "money") => "Fleet and cost",
        (Measure::Derived(_), "%" | "cores") | (_, "B") => "Cores and memory",
        _ => "Power, links and health",
    };
    [
        "Activity",
        "Fleet and cost",
        "Cores and memory",
        "Power, links and health",
        "Host",
        "Workloads",
    ]
    .map(|own| (own, Measure::all().filter(|&measure| heading(measure) == own).collect()))
}
