//! What can be asked.

use chrono::{DateTime, Utc};
use gpuherd_protocol::Metric;

use super::filter::Filter;
use crate::clock::rfc3339;
use crate::error::{Error, Result};
use crate::telemetry::{DAY, Store, Window};

/// Which parts of the fleet, and when.
#[derive(Clone, Debug)]
pub struct Selection {
    /// As [`window`] returns it.
    pub window: Window,
    pub filter: Filter,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Grouping {
    Host,
    Device,
    Tag(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Name,
    /// Largest first.
    Waste,
}

#[derive(Clone, Debug)]
pub struct Page {
    pub order: Order,
    pub limit: usize,
    /// The `next` of the page before.
    pub cursor: Option<String>,
}

#[derive(Clone, Debug)]
pub struct TableQuery {
    pub grouping: Grouping,
    pub metrics: Vec<Metric>,
    pub page: Page,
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
