//! The time frame and the filters, which most pages share.

use chrono::{DateTime, TimeDelta, Utc};

use super::link::{Choice, Link, TIME};
use crate::clock::from_unix;
use crate::error::{Error, Result};
use crate::fleet::{self, Filter};
use crate::parameters::{FILTER, Parameters};
use crate::telemetry::{DAY, HOUR, Store, Window};

const PRESETS: [(&str, i64); 8] = [
    ("15m", HOUR / 4),
    ("1h", HOUR),
    ("6h", 6 * HOUR),
    ("24h", DAY),
    ("7d", 7 * DAY),
    ("30d", 30 * DAY),
    ("90d", 90 * DAY),
    ("13mo", 396 * DAY),
];
const DEFAULT_PRESET: &str = "24h";

pub struct Frame {
    pub parameters: Parameters,
    /// This page, exactly.
    pub here: Link,
    /// This page from its first rows, with no panel. Most links start from here.
    pub link: Link,
    pub window: Window,
    pub filter: Filter,
    /// No preset is in force.
    pub custom: bool,
    /// It runs up to now.
    live: bool,
}

impl Frame {
    pub fn read(store: &Store, path: &str, query: Option<&str>) -> Result<Self> {
        let parameters = Parameters::parse(query);
        let name = parameters.get("window").unwrap_or(DEFAULT_PRESET);
        let Some(&(_, seconds)) = PRESETS.iter().find(|&&(own, _)| own == name) else {
            let names = PRESETS.map(|(name, _)| name).join(", ");
            return Err(Error::Malformed(format!("window: {name:?} is not known; use {names}")));
        };
        let (from, to, now) = (parameters.time("from")?, parameters.time("to")?, store.clock.now());
        let start = from.unwrap_or(to.unwrap_or(now) - TimeDelta::seconds(seconds));
        let here = Link::here(path, &parameters);
        Ok(Self {
            window: fleet::window(store, Some(start), to.or(Some(now)))?,
            filter: parameters.filter()?,
            custom: from.or(to).is_some(),
            live: to.is_none_or(|to| to >= now),
            link: here.without(&["cursor", "panel"]),
            here,
            parameters,
        })
    }

    /// Whether the address says anything of time.
    pub fn is_chosen(&self) -> bool {
        TIME.iter().any(|name| self.parameters.get(name).is_some())
    }

    pub fn edges(&self) -> [DateTime<Utc>; 2] {
        [self.window.from, self.window.to].map(from_unix)
    }

    /// This page with no time in its address. An open panel stays open.
    pub fn timeless(&self) -> Link {
        self.here.without(&TIME).without(&["cursor"])
    }

    pub fn presets(&self) -> [Choice; 8] {
        let chosen = self.parameters.get("window").unwrap_or(DEFAULT_PRESET);
        PRESETS.map(|(name, _)| {
            Choice::new(name, self.timeless().with("window", name), !self.custom && name == chosen)
        })
    }

    /// Each filter in force, leading to the page without it.
    pub fn chips(&self) -> Vec<Choice> {
        let chip = |(name, value): &(String, String)| {
            let label = match name.as_str() {
                "tag" => value.clone(),
                "untagged" => format!("no {value}"),
                "q" => format!("“{value}”"),
                _ => format!("{name} {value}"),
            };
            Choice::new(label, self.link.keeping(|own, text| (own, text) != (name, value)), true)
        };
        self.link
            .pairs()
            .iter()
            .filter(|(name, _)| FILTER.contains(&name.as_str()))
            .map(chip)
            .collect()
    }

    pub fn unfiltered(&self) -> Link {
        self.link.without(&FILTER)
    }

    pub fn cursor(&self) -> Option<String> {
        self.parameters.get("cursor").map(str::to_owned)
    }

    /// Zero for a window that has ended.
    pub fn refresh_seconds(&self) -> i64 {
        match self.window.to - self.window.from {
            _ if !self.live => 0,
            seconds if seconds > 2 * DAY => 60,
            _ => 15,
        }
    }
}
