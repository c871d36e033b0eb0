//! Query strings, read the same way for the API and the pages.

use chrono::{DateTime, NaiveDate, Utc};
use gpuherd_protocol::clusters::JobState;

use crate::billing::{Per, StatementQuery};
use crate::clusters::queue::JobQuery;
use crate::cost::calendar::Month;
use crate::cost::settings::Spread;
use crate::error::{Error, Result};
use crate::findings::list::FindingQuery;
use crate::findings::{Kind, Severity, Standing, rules};
use crate::fleet::{Filter, Grouping, Measure, Order, WorkloadOrder, WorkloadQuery};
use crate::imports::{self, FileOf};
use crate::ownership::TEAM;
use crate::what_if::calculator::Inputs;

const MOST_IDS: usize = 100;

/// What [`Parameters::filter`] reads.
pub const FILTER: [&str; 6] = ["tag", "untagged", "q", "host", "device", "workload"];

/// What [`Parameters::statement_query`] reads.
pub const STATEMENT: [&str; 5] = ["month", "by", "unallocated", "per", "day"];
/// What [`Parameters::calculator_inputs`] reads.
pub const CALCULATOR: [&str; 4] = ["gpus", "per_gpu_hour", "from_percent", "to_percent"];
/// What [`Parameters::import_request`] reads.
pub const IMPORT: [&str; 3] = ["apply", "name", "team_from"];

#[derive(Clone)]
pub struct Parameters(Vec<(String, String)>);

impl Parameters {
    pub fn parse(query: Option<&str>) -> Self {
        let pairs = form_urlencoded::parse(query.unwrap_or_default().as_bytes());
        Self(pairs.map(|(name, value)| (name.into_owned(), storable(&value))).collect())
    }

    /// Refuses other names: a misspelt filter would silently give the whole fleet's figures.
    pub fn only(self, known: &[&[&str]]) -> Result<Self> {
        let known = known.concat();
        match self.0.iter().find(|(name, _)| !known.contains(&name.as_str())) {
            None => Ok(self),
            Some((name, _)) if known.is_empty() => {
                Err(Error::Malformed(format!("{name}: is not a parameter here; there are none")))
            }
            Some((name, _)) => Err(Error::Malformed(format!(
                "{name}: is not a parameter here; use {}",
                known.join(", ")
            ))),
        }
    }

    pub fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(own, _)| own == name).map(|(_, value)| value.as_str())
    }

    /// An empty value is as good as none, since that is how forms leave a field out.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.all(name).last().filter(|value| !value.is_empty())
    }

    pub fn time(&self, name: &str) -> Result<Option<DateTime<Utc>>> {
        let Some(text) = self.get(name) else { return Ok(None) };
        // An offset's unescaped plus sign arrives as a space.
        let time = DateTime::parse_from_rfc3339(text)
            .or_else(|_| DateTime::parse_from_rfc3339(&text.replace(' ', "+")));
        time.map(|time| Some(time.to_utc())).map_err(|_| {
            Error::Malformed(format!(
                "{name}: {text:?} is not an RFC 3339 time such as 2026-12-25T10:00:00Z"
            ))
        })
    }

    pub fn filter(&self) -> Result<Filter> {
        let mut filter = self.filter_without_search()?;
        filter.search(self.get("q").unwrap_or_default())?;
        Ok(filter)
    }

    fn filter_without_search(&self) -> Result<Filter> {
        let mut filter = Filter::parse(self.all("tag"))?;
        self.all("untagged").try_for_each(|key| filter.allow(key, None))?;
        let ids = |name: &str| match Vec::from_iter(self.all(name).map(str::to_owned)) {
            ids if ids.len() <= MOST_IDS => Ok(ids),
            _ => {
                Err(Error::Malformed(format!("{name}: is given too often; use at most {MOST_IDS}")))
            }
        };
        (filter.hosts, filter.devices) = (ids("host")?, ids("device")?);
        for number in ids("workload")? {
            let number =
                number.parse().map_err(|_| not_one_of("workload", "a workload's number"))?;
            filter.workloads.get_or_insert_default().insert(number);
        }
        Ok(filter)
    }

    /// From `group`, else from `by`.
    pub fn grouping(&self) -> Result<Option<Grouping>> {
        let by = match self.get("by") {
            None => None,
            Some("cluster") => Some(Grouping::tag("cluster")),
            Some("host") => Some(Grouping::Host),
            Some("device") => Some(Grouping::Device),
            Some(_) => return Err(not_one_of("by", "cluster, host or device, or group=TAG")),
        };
        Ok(self.get("group").map(Grouping::tag).or(by))
    }

    pub fn measure(&self, name: &str) -> Result<Option<Measure>> {
        self.get(name).map(|text| Measure::parse(name, text)).transpose()
    }

    /// From `metrics`: names with commas between, or `all` or `none`.
    pub fn measures(&self) -> Result<Option<Vec<Measure>>> {
        let mut measures = Vec::new();
        match self.get("metrics") {
            None => return Ok(None),
            Some("none") => {}
            Some("all") => measures.extend(Measure::all()),
            Some(list) => {
                for name in list.split(',') {
                    let measure = Measure::parse("metrics", name.trim())?;
                    measures.extend((!measures.contains(&measure)).then_some(measure));
                }
            }
        }
        Ok(Some(measures))
    }

    /// From `sort` and `order`. Names ascend and figures descend, unless told otherwise.
    pub fn order(&self, default: Option<Measure>) -> Result<Order> {
        let by =
            if self.get("sort") == Some("name") { None } else { self.measure("sort")?.or(default) };
        let descending = match self.get("order") {
            None => by.is_some(),
            Some("asc") => false,
            Some("desc") => true,
            Some(_) => return Err(not_one_of("order", "asc or desc")),
        };
        Ok(Order { by, descending })
    }

    pub fn workload_query(&self, limit: usize) -> Result<WorkloadQuery> {
        let name = self.get("sort").unwrap_or("recent");
        let order = WorkloadOrder::NAMES.into_iter().find(|&(own, _)| own == name);
        let names = || WorkloadOrder::NAMES.map(|(name, _)| name).join(", ");
        Ok(WorkloadQuery {
            filter: self.filter_without_search()?,
            search: self.get("q").unwrap_or_default().to_owned(),
            order: order.ok_or_else(|| not_one_of("sort", &names()))?.1,
            skip: self.numbered_cursor()?,
            limit,
        })
    }

    pub fn job_query(&self, limit: usize) -> Result<JobQuery> {
        let text =
            |name| self.get(name).map(str::trim).filter(|text| !text.is_empty()).map(storable);
        Ok(JobQuery {
            state: self.choices("state", &JobState::ALL, JobState::name)?.pop().unwrap_or_default(),
            cluster: text("cluster"),
            search: text("q"),
            limit,
            skip: self.numbered_cursor()?,
        })
    }

    pub fn finding_query(&self, limit: usize) -> Result<FindingQuery> {
        let states = self.choices("state", &Standing::ALL, Standing::name)?;
        Ok(FindingQuery {
            states: if states.is_empty() { vec![Standing::Open] } else { states },
            kinds: self.choices("kind", &Kind::ALL, Kind::name)?,
            severities: self.choices("severity", &Severity::ALL, Severity::name)?,
            rules: self.choices(
                "rule",
                &Vec::from_iter(rules::ALL.iter().map(|rule| rule.name)),
                |name| name,
            )?,
            filter: self.filter()?,
            skip: self.numbered_cursor()?,
            limit,
        })
    }

    /// From `month`, `by`, `unallocated`, `per` and `day`.
    pub fn statement_query(&self) -> Result<(StatementQuery, Per)> {
        let day = |text: &str| {
            let day = text.parse::<NaiveDate>().ok().filter(|_| text.len() == 10);
            let month = text.get(..7).and_then(|month| month.parse::<Month>().ok());
            day.zip(month).ok_or_else(|| not_one_of("day", "a date such as 2026-11-03"))
        };
        let (day, month_of_day) = self.get("day").map(day).transpose()?.unzip();
        let month = self.get("month").map(str::parse).transpose()?;
        if month.zip(month_of_day).is_some_and(|(month, of_day)| month != of_day) {
            return Err(not_one_of("day", "one in that month, or leave month out"));
        }
        let per = match self.get("per") {
            None | Some("month") => Per::Month,
            Some("day") => Per::Day,
            Some(_) => return Err(not_one_of("per", "month or day")),
        };
        let query = StatementQuery {
            month: month.or(month_of_day),
            by: self.get("by").unwrap_or(TEAM).to_owned(),
            unallocated: self.choices("unallocated", &Spread::ALL, Spread::name)?.pop(),
        };
        Ok((query, day.map_or(per, Per::Only)))
    }

    pub fn calculator_inputs(&self) -> Result<Inputs> {
        let [gpus, per_gpu_hour, from_percent, to_percent] =
            CALCULATOR.map(|name| self.amount(name));
        Ok(Inputs {
            gpus: gpus?,
            per_gpu_hour: per_gpu_hour?,
            from_percent: from_percent?,
            to_percent: to_percent?,
        })
    }

    fn amount(&self, name: &str) -> Result<Option<f64>> {
        let read = |text: &str| text.parse().ok().filter(|amount| (0.0..=1e6).contains(amount));
        self.get(name)
            .map(|text| read(text).ok_or_else(|| not_one_of(name, "a number from 0 to 1000000")))
            .transpose()
    }

    pub fn is_on(&self, name: &str) -> Result<bool> {
        self.get(name)
            .map_or(Ok(false), |text| text.parse().map_err(|_| not_one_of(name, "true or false")))
    }

    pub fn import_request(&self, kind: &str) -> Result<imports::Request> {
        let kind = FileOf::ALL.into_iter().find(|own| own.name() == kind).ok_or_else(|| {
            Error::NotFound(format!(
                "kind: is not one that can be imported; use {}",
                FileOf::ALL.map(FileOf::name).join(", ")
            ))
        })?;
        let team_from = self.get("team_from").map(imports::team_from).transpose();
        Ok(imports::Request {
            kind,
            apply: self.is_on("apply")?,
            name: self.get("name").unwrap_or("Imported jobs").to_owned(),
            team_from: team_from
                .map_err(|choices| not_one_of("team_from", choices))?
                .unwrap_or_default(),
        })
    }

    /// Of a parameter that may be repeated.
    pub fn choices<T: Copy>(
        &self,
        name: &str,
        all: &[T],
        name_of: fn(T) -> &'static str,
    ) -> Result<Vec<T>> {
        let unknown =
            || not_one_of(name, &Vec::from_iter(all.iter().copied().map(name_of)).join(", "));
        let find = |text| all.iter().copied().find(|&own| name_of(own) == text).ok_or_else(unknown);
        self.all(name).filter(|text| !text.is_empty()).map(find).collect()
    }

    pub fn number(&self, name: &str) -> Result<Option<i64>> {
        let read = |text: &str| text.parse().ok().filter(|&number| number >= 0);
        self.get(name)
            .map(|text| read(text).ok_or_else(|| not_one_of(name, "a whole number")))
            .transpose()
    }

    pub fn numbered_cursor(&self) -> Result<usize> {
        let number = self.get("cursor").map_or(Ok(0), str::parse::<u32>);
        Ok(number.map_err(|_| not_one_of("cursor", "a reply's next, unchanged"))? as usize)
    }

    pub fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }
}

pub fn not_one_of(name: &str, choices: &str) -> Error {
    Error::Malformed(format!("{name}: is not understood; use {choices}"))
}

/// Postgres refuses a NUL, and nothing stored has one, so one in a question can only match nothing.
pub fn storable(text: &str) -> String {
    text.replace('\0', "\u{fffd}")
}
