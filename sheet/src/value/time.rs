//! From a cell's date to an instant: settles the order of day and month, then applies the zone.

use chrono::{DateTime, Datelike, MappedLocalTime, NaiveDate, NaiveTime, TimeDelta, TimeZone, Utc};

use super::agreed;
use super::date::{Day, Spelling};
use crate::Error;
use crate::table::{Cell, DateOrder};

/// 2001 to 2286. Smaller numbers are offsets, years or a spreadsheet's day numbers.
const UNIX_SECONDS: std::ops::Range<i64> = 1_000_000_000..10_000_000_000;

pub enum Moment {
    Date(NaiveDate),
    Instant(DateTime<Utc>),
    /// A local time in the hour that is repeated when clocks go back, and its first passing.
    Twice(DateTime<Utc>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Edge {
    From,
    /// A date alone includes that day.
    To,
}

/// Reads the edges of periods, which are whole hours of UTC because usage is summed by the hour.
#[derive(Default)]
pub struct Hours {
    has_rounded: bool,
}

impl Cell<'_> {
    pub fn is_date(self) -> bool {
        Spelling::of(self.text).is_some()
    }

    pub fn moment(self) -> Result<Moment, Error> {
        let unix = self.text.parse().ok().filter(|seconds| UNIX_SECONDS.contains(seconds));
        if let Some(instant) = unix.and_then(|seconds| DateTime::from_timestamp(seconds, 0)) {
            return Ok(Moment::Instant(instant));
        }
        let spelling = Spelling::of(self.text).ok_or_else(|| self.not_a_date())?;
        let date = self.date(spelling.day)?;
        let Some(local) = spelling.time.map(|time| date.and_time(time)) else {
            return Ok(Moment::Date(date));
        };
        if let Some(offset) = spelling.offset {
            return Ok(Moment::Instant((local - offset).and_utc()));
        }
        let zone = self.table.options.zone;
        match zone.from_local_datetime(&local) {
            MappedLocalTime::Single(instant) => Ok(Moment::Instant(instant.to_utc())),
            MappedLocalTime::Ambiguous(first, _) => Ok(Moment::Twice(first.to_utc())),
            MappedLocalTime::None => Err(self.error(format!(
                "is skipped by the clocks of {zone}; check the time zone, or add an offset such as +01:00"
            ))),
        }
    }

    /// A date alone is the start of that day.
    pub fn instant(self) -> Result<DateTime<Utc>, Error> {
        match self.moment()? {
            Moment::Date(date) => self.start_of(date),
            Moment::Instant(instant) => Ok(instant),
            Moment::Twice(_) => Err(self.error(format!(
                "comes twice in {}, as clocks go back; add an offset such as +01:00",
                self.table.options.zone
            ))),
        }
    }

    fn date(self, day: Day) -> Result<NaiveDate, Error> {
        let (day_first, month_first) = match day {
            Day::Sure(date, _) => return Ok(date),
            Day::Either { day_first, month_first } => (day_first, month_first),
        };
        let shown = |cell: Cell| match Spelling::of(cell.text)?.day {
            Day::Sure(_, order) => order,
            Day::Either { .. } => None,
        };
        // A period's end often settles its start, as in 01/04/2026 to 31/03/2027.
        let order = self.table.habits[self.column].date_order.get_or_init(|| {
            agreed(self.whole_column().filter_map(shown))
                .or_else(|| agreed(self.table.cells().filter_map(shown)))
        });
        match order {
            Some(DateOrder::DayFirst) => Ok(day_first),
            Some(DateOrder::MonthFirst) => Ok(month_first),
            None => Err(self.error(format!(
                "may be {day_first} or {month_first}, and the rest of the column does not say \
                 which; write it as one of those"
            ))),
        }
    }

    /// Some zones change their clocks at midnight, so that a day begins at one.
    fn start_of(self, date: NaiveDate) -> Result<DateTime<Utc>, Error> {
        let midnight = date.and_time(NaiveTime::MIN);
        let mut times = (0..=24).map(|hours| midnight + TimeDelta::hours(hours));
        let start =
            times.find_map(|time| self.table.options.zone.from_local_datetime(&time).earliest());
        start.map(|start| start.to_utc()).ok_or_else(|| self.not_a_date())
    }

    fn not_a_date(self) -> Error {
        self.error("is not a date; write it like 2026-03-31 or 2026-03-31 14:00")
    }
}

impl Hours {
    pub fn read(&mut self, cell: Option<Cell>, edge: Edge) -> Result<Option<DateTime<Utc>>, Error> {
        let Some(cell) = cell else { return Ok(None) };
        let past_hour = |at: DateTime<Utc>| {
            TimeDelta::milliseconds(at.timestamp_millis().rem_euclid(3_600_000))
        };
        if let Moment::Date(date) = cell.moment()? {
            // Accounting systems write "no end" as 9999-12-31, whose next day RFC 3339 cannot hold.
            if date.year() == 9999 {
                return Err(cell.error("is too far ahead; leave the cell empty for no limit"));
            }
            let start = cell.start_of(date + TimeDelta::days((edge == Edge::To).into()))?;
            self.has_rounded |= !past_hour(start).is_zero();
            return Ok(Some(start - past_hour(start)));
        }
        let instant = cell.instant()?;
        if past_hour(instant).is_zero() {
            return Ok(Some(instant));
        }
        Err(cell.error(format!(
            "is {} in UTC, and usage is counted by whole hours of UTC; give such an hour, or a date alone",
            instant.time()
        )))
    }

    pub fn note(&self, zone: chrono_tz::Tz) -> Option<String> {
        self.has_rounded.then(|| {
            format!(
                "Rounded dates down to a whole hour of UTC, since midnight in {zone} is not on one."
            )
        })
    }
}
