//! What can be asked.

use chrono::{DateTime, Utc};

use super::filter::Filter;
use super::measure::Measure;
use crate::clock::rfc3339;
use crate::error::{Error, Result};
use crate::telemetry::{DAY, Store, Window};

#[derive(Clone, Debug, Default)]
pub struct Question {
    pub filter: Filter,
    pub grouping: Grouping,
    /// Beyond hours, cost and device counts, which every answer has.
    pub measures: Vec<Measure>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Grouping {
    #[default]
    Whole,
    Host,
    Device,
    Workload,
    Tag(String),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Order {
    /// `None` is by name. The question must have asked for a measure.
    pub by: Option<Measure>,
    pub descending: bool,
}

#[derive(Clone, Debug)]
pub struct Page {
    pub order: Order,
    pub limit: usize,
    /// The `next` of the page before.
    pub cursor: Option<String>,
}

impl Question {
    pub fn new(filter: &Filter, grouping: Grouping, measures: &[Measure]) -> Self {
        Self { filter: filter.clone(), grouping, measures: measures.to_vec() }
    }
}

impl Grouping {
    pub fn tag(key: &str) -> Self {
        Self::Tag(key.to_owned())
    }
}

impl Page {
    pub fn first(limit: usize) -> Self {
        Self { order: Order::default(), limit, cursor: None }
    }

    pub fn largest(measure: impl Into<Measure>, limit: usize) -> Self {
        Self { order: Order { by: Some(measure.into()), descending: true }, limit, cursor: None }
    }
}

/// The window that will be used for these edges: by default, the day up to now.
pub fn window(
    store: &Store,
    from: Option<DateTime<Utc>>,
    to: Option<DateTime<Utc>>,
) -> Result<Window> {
    let now = store.clock.unix();
    let to = to.map_or(now, |time| time.timestamp());
    let from = from.map_or(to - DAY, |time| time.timestamp());
    if from >= to {
        let (from, to) = (rfc3339(from), rfc3339(to));
        return Err(Error::Malformed(format!(
            "from: {from} is not before to, {to}; make it earlier"
        )));
    }
    // A leap year and a month always fit, whatever the retention.
    let most_days = store.retention.rollup_days.max(400) + 1;
    if to - from > i64::from(most_days) * DAY {
        return Err(Error::Malformed(format!(
            "from: makes the window longer than {most_days} days; shorten it"
        )));
    }
    Ok(Window { from, to }.snapped(store.retention.minutes_kept_from(now)))
}
