//! A question, its answer, and the workloads and profiles to ask about.

use askama::Template;
use axum::extract::{RawQuery, State};
use gpuherd_protocol::sharing::{Evidence, Mode, Verdict};

use super::{links, times};
use crate::accounts::sign_ins::Viewer;
use crate::app::App;
use crate::error::{Error, Result};
use crate::parameters::Parameters;
use crate::sharing::advice::Advice;
use crate::sharing::pressure::ProfileView;
use crate::sharing::profiles::{self, Listing};
use crate::sharing::proposals::{self, Member, Proposal};
use crate::sharing::question::{self, Neighbour, Question};
use crate::web::link::{Link, SHARING, WORKLOADS};
use crate::web::page::{PageResult, render, sentence};
use crate::web::{fields, format};

const MOST_ROWS: usize = 8;
const LISTED: usize = 50;
const GIB: f64 = (1 << 30) as f64;
/// A row's fields. Each has the row's number after it.
const FIELDS: [&str; 5] = ["who", "busy", "dram", "gib", "critical"];

#[derive(Template)]
#[template(path = "sharing/advisor.html")]
struct AdvisorPage {
    viewer: Viewer,
    parameters: Parameters,
    link: Link,
    /// Those of the form that are filled in.
    filled: Vec<usize>,
    advice: Option<Advice>,
    refusal: Option<String>,
    proposals: Vec<Proposal>,
    profiles: Vec<ProfileView>,
    next: Option<i64>,
}

pub async fn show(State(app): State<App>, viewer: Viewer, RawQuery(query): RawQuery) -> PageResult {
    let (store, parameters) = (&app.store, Parameters::parse(query.as_deref()));
    let is_filled =
        |row: &usize| FIELDS.iter().any(|field| !typed(&parameters, field, *row).is_empty());
    let filled = Vec::from_iter((0..MOST_ROWS).filter(is_filled));
    let answer = match ask(&parameters, &filled) {
        Ok(asked) if filled.len() > 1 => {
            question::answer(store, viewer.organisation, &asked).await.map(Some)
        }
        other => other.map(|_| None),
    };
    let (advice, refusal) = match answer {
        Err(error @ (Error::Invalid(_) | Error::Malformed(_))) => (None, Some(sentence(&error))),
        other => (other?, None),
    };
    let listing = Listing {
        search: parameters.get("q").unwrap_or_default(),
        before: parameters.number("cursor")?,
        limit: LISTED,
    };
    let (entries, next) = profiles::list(&store.pool, viewer.organisation, listing).await?;
    render(&AdvisorPage {
        proposals: proposals::load(&store.pool, viewer.organisation).await?,
        profiles: entries.into_iter().map(Into::into).collect(),
        link: Link::here(SHARING, &parameters),
        viewer,
        parameters,
        filled,
        advice,
        refusal,
        next,
    })
}

fn typed<'a>(parameters: &'a Parameters, field: &str, row: usize) -> &'a str {
    parameters.get(&format!("{field}{row}")).unwrap_or_default().trim()
}

fn ask(parameters: &Parameters, rows: &[usize]) -> Result<Question> {
    let number = |label: &str, text: &str| {
        (!text.is_empty()).then(|| fields::number(label, text)).transpose()
    };
    let neighbour = |&row: &usize| {
        let own = |field| typed(parameters, field, row);
        let workload = own("who").parse().ok();
        Ok(Neighbour {
            profile: Some(own("who").to_owned())
                .filter(|name| !name.is_empty() && workload.is_none()),
            workload,
            graphics_activity_percent: number("activity", own("busy"))?,
            dram_activity_percent: number("DRAM", own("dram"))?,
            memory_used_bytes: number("peak memory", own("gib"))?.map(|gib| gib * GIB),
            latency_critical: !own("critical").is_empty(),
            ..Neighbour::default()
        })
    };
    let get = |name| parameters.get(name).unwrap_or_default().trim();
    Ok(Question {
        model: get("model").to_owned(),
        memory_total_bytes: number("GPU memory", get("gib"))?.map(|gib| gib * GIB),
        mode: parameters.choices("mode", &Mode::ALL, Mode::name)?.pop().unwrap_or_default(),
        budget_percent: number("budget", get("budget"))?,
        workloads: rows.iter().map(neighbour).collect::<Result<_>>()?,
    })
}

impl AdvisorPage {
    fn get(&self, name: &str) -> &str {
        self.parameters.get(name).unwrap_or_default()
    }

    fn typed(&self, field: &str, row: &usize) -> &str {
        typed(&self.parameters, field, *row)
    }

    /// With one to spare.
    fn rows(&self) -> Vec<usize> {
        (0..self.filled.last().map_or(0, |last| last + 2).clamp(2, MOST_ROWS)).collect()
    }

    fn models(&self) -> Vec<&str> {
        std::collections::BTreeSet::from_iter(self.profiles.iter().map(|own| &*own.model))
            .into_iter()
            .collect()
    }

    /// To the question with this profile in it too, or to a new one if that is about another model.
    fn adding(&self, profile: &ProfileView) -> Link {
        let free = (0..MOST_ROWS).find(|row| !self.filled.contains(row));
        match free.filter(|_| self.get("model") == profile.model) {
            Some(row) => self.link.with(&format!("who{row}"), &profile.name),
            None => links::to_advisor(&profile.model).and("who0", &profile.name),
        }
    }

    /// If the question names one workload alone: the proposal that has it, and the others in that.
    fn partners(&self) -> Option<(&Proposal, Vec<&Member>)> {
        let [row] = &self.filled[..] else { return None };
        // A proposal knows nothing of a budget or of figures that were typed.
        let terms = FIELDS[1..].iter().map(|field| self.typed(field, row));
        if terms.chain([self.get("budget"), self.get("gib")]).any(|text| !text.is_empty()) {
            return None;
        }
        let who = self.typed("who", row);
        let is_it =
            |own: &Member| who.parse().map_or(own.profile == who, |n: i64| own.workload == n);
        let mut of_its_model = self.proposals.iter().filter(|own| own.model == self.get("model"));
        of_its_model.find_map(|proposal| {
            let mut others = Vec::from_iter(&proposal.members);
            others.remove(proposal.members.iter().position(is_it)?);
            Some((proposal, others))
        })
    }

    fn checking(proposal: &Proposal) -> Link {
        let link = links::to_advisor(&proposal.model).and("mode", proposal.mode.name());
        proposal
            .members
            .iter()
            .enumerate()
            .fold(link, |link, (row, own)| link.and(&format!("who{row}"), &own.profile))
    }

    fn next_page(&self) -> Option<Link> {
        self.next.map(|id| self.link.with("cursor", id))
    }

    /// Its class and its words.
    fn verdict(verdict: &Verdict) -> (&'static str, &'static str) {
        match verdict {
            Verdict::LikelySafe => ("good", "Likely safe"),
            Verdict::MeasureFirst => ("warn", "Measure first"),
            Verdict::DoNotShare => ("bad", "Do not share"),
        }
    }

    fn evidence(evidence: &Evidence) -> &'static str {
        match evidence {
            Evidence::NotMeasured => "Not measured",
            Evidence::Counters => "Counters",
            Evidence::Probes => "Probes",
            Evidence::Observed => "Seen together",
        }
    }
}
