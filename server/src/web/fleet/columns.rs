//! The inventory's columns, which each person chooses for themselves.

use axum::extract::State;
use axum::response::{IntoResponse, Redirect};
use gpuherd_protocol::Metric;

use crate::accounts::preferences;
use crate::accounts::sign_ins::Viewer;
use crate::app::App;
use crate::error::Result;
use crate::fleet::{Derived, Measure};
use crate::web::link::{FLEET, local_path};
use crate::web::page::{PageResult, Submitted};

const PREFERENCE: &str = "fleet columns";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Column {
    DeviceType,
    States,
    Measure(Measure),
    Recommendation,
}

const DEFAULT: [Column; 7] = [
    Column::DeviceType,
    Column::Measure(Measure::Metric(Metric::GraphicsActivity)),
    Column::Measure(Measure::Metric(Metric::SmActivity)),
    Column::Measure(Measure::Derived(Derived::CoreUtilization)),
    Column::Measure(Measure::Derived(Derived::MemoryUtilization)),
    Column::Measure(Measure::Derived(Derived::IdleCost)),
    Column::Recommendation,
];

impl Column {
    /// In the order that a table shows them.
    fn all() -> impl Iterator<Item = Self> {
        let measures = Measure::all().map(Self::Measure).filter(|column| !DEFAULT.contains(column));
        let defaults = DEFAULT.into_iter().filter(|column| column.measure().is_some());
        [Self::DeviceType, Self::States]
            .into_iter()
            .chain(defaults)
            .chain(measures)
            .chain([Self::Recommendation])
    }

    pub fn menu() -> Vec<(&'static str, Vec<Self>)> {
        let of_measures = |(heading, all): (_, Vec<Measure>)| {
            (heading, all.into_iter().map(Self::Measure).collect())
        };
        let general = ("General", vec![Self::DeviceType, Self::States, Self::Recommendation]);
        [general].into_iter().chain(crate::web::cell::menu().map(of_measures)).collect()
    }

    pub(super) async fn chosen(app: &App, viewer: &Viewer) -> Result<Vec<Self>> {
        let names = preferences::get(&app.store.pool, viewer, PREFERENCE).await?;
        let chosen =
            Vec::from_iter(Self::all().filter(|c| names.iter().any(|name| name == c.name())));
        let mut columns = if chosen.is_empty() { DEFAULT.into() } else { chosen };
        columns.retain(|column| viewer.sees_costs() || !column.is_money());
        Ok(columns)
    }

    pub fn measure(self) -> Option<Measure> {
        if let Self::Measure(measure) = self { Some(measure) } else { None }
    }

    pub fn is_money(self) -> bool {
        self.measure().is_some_and(Measure::is_money)
    }

    /// Name, label and meaning.
    fn describe(self) -> [&'static str; 3] {
        match self {
            Self::Measure(measure) => [measure.name(), measure.label(), measure.meaning()],
            Self::DeviceType => {
                ["device_type", "Device type", "The GPUs' model, and how many reported."]
            }
            Self::States => [
                "states",
                "Time by state",
                "The shares of GPU-hours that were active, idle, unallocated and unknown.",
            ],
            Self::Recommendation => [
                "recommendation",
                "Recommendation",
                "The gravest finding that is open on this row now, and how many more there are.",
            ],
        }
    }

    pub fn name(self) -> &'static str {
        self.describe()[0]
    }

    pub fn label(self) -> &'static str {
        self.describe()[1]
    }

    pub fn meaning(self) -> &'static str {
        self.describe()[2]
    }
}

/// With no column ticked, or with `defaults`, the defaults come back.
pub async fn save_columns(
    State(app): State<App>,
    viewer: Viewer,
    Submitted(form): Submitted<Vec<(String, String)>>,
) -> PageResult {
    let field =
        |wanted: &str| form.iter().find(|(name, _)| name == wanted).map(|(_, value)| &**value);
    let ticked = |own: &&str| form.iter().any(|(name, value)| name == "column" && value == own);
    let names =
        Column::all().map(Column::name).filter(ticked).filter(|_| field("defaults").is_none());
    preferences::set(&app.store.pool, &viewer, PREFERENCE, &Vec::from_iter(names)).await?;
    Ok(Redirect::to(local_path(field("back").unwrap_or(FLEET))).into_response())
}
