//! Days and months in the organisation's time zone.

use std::fmt;
use std::str::FromStr;

use chrono::{DateTime, Datelike, Months, NaiveDate, NaiveTime, TimeDelta, TimeZone, Utc};
use chrono_tz::Tz;
use serde::{Deserialize, Serialize};
use utoipa::openapi::{RefOr, Schema};
use utoipa::{PartialSchema, ToSchema};

use crate::clock::from_unix;
use crate::error::{Error, Result};
use crate::telemetry::{Level, Window};

/// Written as in `2026-11`.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, sqlx::Type,
)]
#[serde(try_from = "String", into = "String")]
#[sqlx(transparent)]
pub struct Month(NaiveDate);

impl Month {
    pub fn at(time: i64, zone: Tz) -> Self {
        Self::of(date_at(time, zone))
    }

    pub fn of(date: NaiveDate) -> Self {
        Self(date.with_day(1).unwrap_or(date))
    }

    #[must_use]
    pub fn next(self) -> Self {
        Self(self.0 + Months::new(1))
    }

    #[must_use]
    pub fn previous(self) -> Self {
        Self(self.0 - Months::new(1))
    }

    pub fn dates(self) -> impl Iterator<Item = NaiveDate> {
        self.0.iter_days().take_while(move |&date| date < self.next().0)
    }

    /// The start of each of its days, and its end.
    pub fn edges(self, zone: Tz) -> Vec<i64> {
        self.dates().chain([self.next().0]).map(|date| start_of(date, zone)).collect()
    }

    /// Such as "November 2026".
    pub fn label(self) -> String {
        self.0.format("%B %Y").to_string()
    }
}

/// From the first of some edges to the last.
pub fn span(edges: &[i64]) -> Window {
    let from = edges.first().copied().unwrap_or(0);
    Window { from, to: edges.last().copied().unwrap_or(from) }
}

pub fn date_at(time: i64, zone: Tz) -> NaiveDate {
    from_unix(time).with_timezone(&zone).date_naive()
}

/// In some zones the clocks skip midnight, and the day then begins when they land.
pub fn start_of(date: NaiveDate, zone: Tz) -> i64 {
    let midnight = date.and_time(NaiveTime::MIN);
    let mut tries = (0..=4 * 24).map(|quarters| midnight + TimeDelta::minutes(15 * quarters));
    let first = tries.find_map(|time| zone.from_local_datetime(&time).earliest());
    Level::Quarter.floor(first.map_or(midnight.and_utc().timestamp(), |time| time.timestamp()))
}

/// For what changes only on whole hours of UTC: the last one at or before the day's start.
pub fn first_hour_of(date: NaiveDate, zone: Tz) -> DateTime<Utc> {
    from_unix(Level::Hour.floor(start_of(date, zone)))
}

impl FromStr for Month {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let first = format!("{text}-01").parse::<NaiveDate>().ok();
        let first = first.filter(|date| (2000..2200).contains(&date.year()));
        first.map(Self).ok_or_else(|| {
            Error::Malformed(format!("month: {text:.20} is not a month such as 2026-11"))
        })
    }
}

impl TryFrom<String> for Month {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl fmt::Display for Month {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}", self.0.format("%Y-%m"))
    }
}

impl From<Month> for String {
    fn from(month: Month) -> Self {
        month.to_string()
    }
}

impl PartialSchema for Month {
    fn schema() -> RefOr<Schema> {
        String::schema()
    }
}

impl ToSchema for Month {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn days_are_as_long_as_the_clocks_make_them() {
        let odd_days = |month: &str, zone| {
            let edges = month.parse::<Month>().unwrap().edges(zone);
            let minutes = edges.windows(2).map(|day| (day[1] - day[0]) / 60);
            Vec::from_iter((1..).zip(minutes).filter(|&(_, minutes)| minutes != 1_440))
        };
        assert_eq!(odd_days("2026-03", Tz::Europe__Berlin), [(29, 1_380)]);
        assert_eq!(odd_days("2026-11", Tz::America__New_York), [(1, 1_500)]);
        assert_eq!(odd_days("2026-09", Tz::America__Santiago), [(6, 1_380)], "it has no midnight");
        assert_eq!(odd_days("2026-10", Tz::Australia__Lord_Howe), [(4, 1_410)]);
        assert_eq!(odd_days("2028-02", Tz::Asia__Kathmandu), []);
    }

    #[test]
    fn in_every_zone_a_month_begins_at_its_first_edge() {
        let month: Month = "2026-04".parse().unwrap();
        for zone in chrono_tz::TZ_VARIANTS {
            let start = month.edges(zone)[0];
            assert_eq!(
                [start - 1, start].map(|time| Month::at(time, zone)),
                [month.previous(), month],
                "{zone}"
            );
        }
    }
}
