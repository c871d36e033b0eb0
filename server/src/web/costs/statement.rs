use askama::Template;
use axum::extract::{RawQuery, State};
use axum::response::{IntoResponse, Redirect};
use chrono::NaiveDate;

use super::figures::{self, DayBar};
use super::{report, what_if};
use crate::accounts::sign_ins::Viewer;
use crate::app::App;
use crate::billing::export::{self, FileKind};
use crate::billing::outlook::Forecaster;
use crate::billing::{Line, LineKind, Per, Statement, StatementPage, closed, closing};
use crate::cost::calendar::{Month, span};
use crate::cost::settings::Spread;
use crate::fleet::{self, Fleet, PriceGap};
use crate::money::Cents;
use crate::parameters::Parameters;
use crate::web::fields::Fields;
use crate::web::format;
use crate::web::link::{Choice, FLEET, Link};
use crate::web::page::{PageResult, Submitted, render};
use crate::web::session::Admin;

pub const PATH: &str = "/costs";
pub const EXPORT_PATH: &str = "/costs/export";
const ROWS: usize = 100;
const USUAL_KEYS: [&str; 4] = ["team", "user", "namespace", "account"];

#[derive(Template)]
#[template(path = "costs/statement.html")]
struct Page {
    viewer: Viewer,
    /// This page from its first lines.
    link: Link,
    statement: StatementPage,
    day: Option<NaiveDate>,
    is_present: bool,
    forecast: Option<Cents>,
    bars: (Vec<DayBar>, String),
    keys: Vec<String>,
    gaps: Vec<PriceGap>,
    can_close: bool,
    can_reopen: bool,
}

pub async fn show(State(app): State<App>, viewer: Viewer, RawQuery(query): RawQuery) -> PageResult {
    if !viewer.sees_costs() {
        return Ok(Redirect::to(what_if::PATH).into_response());
    }
    let (store, organisation, parameters) =
        (&app.store, viewer.organisation, Parameters::parse(query.as_deref()));
    let (query, per) = parameters.statement_query()?;
    let day = if let Per::Only(day) = per { Some(day) } else { None };
    let statement = Statement::of(store, organisation, query).await?;
    let page =
        statement.page(day.map_or(Per::Month, Per::Only), parameters.numbered_cursor()?, ROWS);
    let (edges, now, all_closed) = (
        &statement.basis.edges,
        store.clock.unix(),
        closed::list(&store.pool, organisation).await?,
    );
    let has_gaps = page.closed.is_none()
        && page.total.unpriced_gpu_hours + page.total.estimated_gpu_hours > 0.0;
    let gaps = match has_gaps {
        true => Fleet::open(store, viewer.audience()).await?.price_gaps(span(edges)).await?,
        false => Vec::new(),
    };
    let forecaster = Forecaster::new(store, organisation, &statement).await?;
    render(&Page {
        link: Link::here(PATH, &parameters).without(&["cursor"]),
        is_present: now < span(edges).to,
        forecast: forecaster.forecast(None, page.total.total).filter(|_| day.is_none()),
        bars: figures::bars(statement.days(None), page.settings.currency),
        keys: fleet::tag_keys(store, organisation).await?,
        can_close: viewer.is_admin()
            && closing::check_closable(store, page.month, edges, &all_closed).is_ok(),
        can_reopen: viewer.is_admin()
            && all_closed.last().is_some_and(|last| last.month == page.month),
        statement: page,
        viewer,
        day,
        gaps,
    })
}

impl Page {
    fn of_month(&self, month: Month) -> Link {
        self.link.without(&["day", "unallocated"]).with("month", month)
    }

    fn usual_keys(&self) -> [Choice; 4] {
        USUAL_KEYS.map(|key| {
            Choice::new(
                format::capitalised(key),
                self.link.with("by", key),
                key == self.statement.by,
            )
        })
    }

    fn elsewhere(&self, path: &str) -> Link {
        let link = self
            .link
            .pairs()
            .iter()
            .fold(Link::to(path), |link, (name, value)| link.and(name, value));
        link.with("month", self.statement.month)
    }

    fn downloads(&self) -> [(&'static str, Link); 5] {
        let file = |kind: FileKind| self.elsewhere(EXPORT_PATH).with("format", kind.name());
        [
            ("Excel workbook", file(FileKind::Xlsx)),
            ("CSV", file(FileKind::Csv)),
            ("CSV, with each day", file(FileKind::Csv).with("per", "day")),
            ("FOCUS 1.2 CSV", file(FileKind::Focus)),
            ("One-page report", self.elsewhere(report::PATH).without(&["day"])),
        ]
    }

    /// The GPUs behind a group's line.
    fn behind(&self, line: &Line) -> Option<Link> {
        let edges = [("from", self.statement.from), ("to", self.statement.to)];
        let month = edges
            .iter()
            .fold(Link::to(FLEET), |link, (name, time)| link.and(name, time.format("%FT%TZ")));
        (line.id.kind == LineKind::Group)
            .then(|| month.within(&self.statement.by, line.id.name.as_deref()))
    }
}

pub async fn export(
    State(app): State<App>,
    viewer: Viewer,
    RawQuery(query): RawQuery,
) -> PageResult {
    viewer.check_sees_costs()?;
    let parameters = Parameters::parse(query.as_deref());
    let kind = parameters
        .choices("format", &FileKind::ALL, FileKind::name)?
        .pop()
        .unwrap_or(FileKind::Csv);
    let (query, per) = parameters.statement_query()?;
    let statement = Statement::of(&app.store, viewer.organisation, query).await?;
    Ok(export::file(statement, &viewer.home, kind, per).await?.into_response())
}

pub async fn close(
    State(app): State<App>,
    Admin(viewer): Admin,
    Submitted(form): Submitted<Fields>,
) -> PageResult {
    closing::close(
        &app.store,
        &viewer,
        form.get("month").parse()?,
        form.optional("by").into_iter().collect(),
    )
    .await?;
    Ok(Redirect::to(&form.link(PATH, &["month", "by"]).to_string()).into_response())
}

pub async fn reopen(
    State(app): State<App>,
    Admin(viewer): Admin,
    Submitted(form): Submitted<Fields>,
) -> PageResult {
    closing::reopen(&app.store, &viewer, form.get("month").parse()?).await?;
    Ok(Redirect::to(&form.link(PATH, &["month", "by"]).to_string()).into_response())
}
