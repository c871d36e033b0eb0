use askama::Template;
use axum::extract::{Path, RawQuery, State};
use axum::response::{IntoResponse, Redirect};

use crate::accounts::sign_ins::Viewer;
use crate::app::App;
use crate::findings::{Finding, FindingChange, Rule, Standing, evidence, list, rules};
use crate::policies::actions::{self, Action, ActionQuery};
use crate::web::chart::Chart;
use crate::web::format;
use crate::web::frame::Frame;
use crate::web::link::{FLEET, Link};
use crate::web::page::{self, PageResult, Submitted, render};

const SNOOZES: [(&str, u32); 3] =
    [("a day", 86_400), ("a week", 7 * 86_400), ("30 days", 30 * 86_400)];
const HOSTS_SHOWN: usize = 24;

#[derive(Template)]
#[template(path = "recommendations/finding.html")]
struct FindingPage {
    viewer: Viewer,
    frame: Frame,
    finding: Finding,
    rule: &'static Rule,
    charts: Vec<Chart>,
    actions: Vec<Action>,
}

#[derive(serde::Deserialize)]
pub struct ChangeForm {
    acknowledged: Option<bool>,
    snooze_seconds: Option<u32>,
}

pub async fn show(
    State(app): State<App>,
    viewer: Viewer,
    Path(id): Path<String>,
    RawQuery(query): RawQuery,
) -> PageResult {
    let (store, organisation, id) =
        (&app.store, viewer.organisation, id.parse().map_err(|_| page::not_found())?);
    let finding = list::get(store, viewer.audience(), id).await?;
    let frame = Frame::read(store, &super::path(id), query.as_deref())?;
    let window = if frame.is_chosen() { frame.window } else { evidence::window(store, &finding)? };
    let mut series = evidence::graphs(store, viewer.audience(), &finding, window).await?;
    series
        .graphs
        .retain(|graph| graph.lines.iter().any(|line| line.values.iter().any(Option::is_some)));
    let own = ActionQuery { finding: Some(id), limit: 100, ..ActionQuery::default() };
    let actions = actions::page(&store.pool, organisation, own).await?.actions;
    render(&FindingPage {
        rule: rules::find(&finding.rule)?,
        charts: Chart::all("evidence", &series),
        viewer,
        frame,
        finding,
        actions,
    })
}

pub async fn change(
    State(app): State<App>,
    viewer: Viewer,
    Path(id): Path<String>,
    Submitted(ChangeForm { acknowledged, snooze_seconds }): Submitted<ChangeForm>,
) -> PageResult {
    let id: i64 = id.parse().map_err(|_| page::not_found())?;
    list::change(&app.store, &viewer, id, FindingChange { acknowledged, snooze_seconds }).await?;
    Ok(Redirect::to(&super::path(id)).into_response())
}

impl FindingPage {
    fn hosts(&self) -> Vec<(&String, Link)> {
        let own = &self.finding.description;
        let link = |id| Link::to(FLEET).and("by", "host").and("panel", format_args!("host:{id}"));
        own.hosts.iter().zip(own.host_ids.iter().map(link)).take(HOSTS_SHOWN).collect()
    }

    /// With the tags that come closest to naming just this.
    fn mute_link(&self) -> Link {
        let tags = &self.finding.tags;
        let choices: [&[&str]; 5] =
            [&["namespace", "owner"], &["workload"], &["host"], &["team"], &["cluster"]];
        let keys = choices
            .into_iter()
            .find(|keys| keys.iter().all(|&key| tags.contains_key(key)))
            .unwrap_or_default();
        let pairs = Vec::from_iter(keys.iter().map(|&key| format!("{key}:{}", tags[key])));
        Link::to(super::mutes::PATH).and("rule", &self.finding.rule).and("tags", pairs.join(", "))
    }
}
