//! Parts of the Fleet page that load by themselves, so that they never hold up the rest.

use std::collections::BTreeMap;

use askama::Template;
use axum::extract::{RawQuery, State};

use super::subject::Subject;
use crate::accounts::sign_ins::Viewer;
use crate::app::App;
use crate::error::Error;
use crate::fleet::{Facet, Fleet, Map, MapCell, Measure, Value};
use crate::installation::{self, AffectedHost, Recommendation};
use crate::money::Currency;
use crate::parameters::Parameters;
use crate::telemetry::tags;
use crate::web::cell::Cell;
use crate::web::format;
use crate::web::frame::Frame;
use crate::web::link::{FLEET, Link};
use crate::web::page::{PageResult, render, sentence};

pub const FACETS_PATH: &str = "/fleet/facets";
pub const INSTALLATION_PATH: &str = "/fleet/installation";
pub const MAP_PATH: &str = "/fleet/map";
pub const SUGGESTIONS_PATH: &str = "/fleet/suggestions";

const HOSTS_OF_A_CAUSE: usize = 24;

/// Shades of one colour, which differ in lightness and so need no colour vision.
const SHADES: [&str; 5] = ["shade-1", "shade-2", "shade-3", "shade-4", "shade-5"];
const STATES: [&str; 4] = ["active", "idle", "unallocated", "unknown"];

#[derive(Template)]
#[template(path = "fleet/facets.html")]
struct Facets {
    facets: Vec<Facet>,
}

#[derive(Template)]
#[template(
    source = r#"{% for text in texts %}<option value="{{ text }}"></option>{% endfor %}"#,
    ext = "html"
)]
struct Suggestions {
    texts: Vec<String>,
}

#[derive(Template)]
#[template(source = r#"<p class="empty">{{ text }}</p>"#, ext = "html")]
struct Refusal {
    text: String,
}

#[derive(Template)]
#[template(path = "fleet/installation.html")]
struct Installation {
    recommendations: Vec<Recommendation>,
}

#[derive(Template)]
#[template(path = "fleet/map.html")]
struct MapRegion {
    map: Map,
    measure: Option<Measure>,
    /// Of the palest shade's start, and of the darkest one's end.
    range: (f64, f64),
    currency: Currency,
}

pub async fn facets(
    State(app): State<App>,
    viewer: Viewer,
    RawQuery(query): RawQuery,
) -> PageResult {
    let frame = Frame::read(&app.store, FACETS_PATH, query.as_deref())?;
    let fleet = Fleet::open(&app.store, viewer.audience()).await?;
    render(&Facets { facets: fleet.facets(frame.window, &frame.filter).await? })
}

pub async fn installation(State(app): State<App>, viewer: Viewer) -> PageResult {
    let found = installation::recommendations(&app.store, viewer.organisation, HOSTS_OF_A_CAUSE);
    render(&Installation { recommendations: found.await? })
}

/// Hosts with the same fault mostly have the same words for it.
fn by_message(recommendation: &Recommendation) -> BTreeMap<&str, Vec<&AffectedHost>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    recommendation
        .hosts
        .iter()
        .for_each(|host| groups.entry(&*host.message).or_default().push(host));
    groups
}

fn host_link(host: &AffectedHost) -> Link {
    Link::to(FLEET).and("panel", Subject::Host(host.id.clone()))
}

pub async fn suggestions(
    State(app): State<App>,
    viewer: Viewer,
    RawQuery(query): RawQuery,
) -> PageResult {
    let parameters = Parameters::parse(query.as_deref());
    let text = parameters.get("q").unwrap_or_default().trim();
    render(&Suggestions { texts: tags::suggest(&app.store, viewer.organisation, text).await? })
}

pub async fn map(State(app): State<App>, viewer: Viewer, RawQuery(query): RawQuery) -> PageResult {
    let frame = Frame::read(&app.store, MAP_PATH, query.as_deref())?;
    let measure = frame.parameters.measure("colour")?;
    let fleet = Fleet::open(&app.store, viewer.audience()).await?;
    let map = match fleet.map(frame.window, &frame.filter, measure).await {
        Err(error @ Error::Malformed(_)) => return render(&Refusal { text: sentence(&error) }),
        map => map?,
    };
    let mut region =
        MapRegion { map, measure, currency: viewer.home.currency, range: (0.0, 100.0) };
    if measure.is_some_and(|measure| measure.unit() != "%") {
        let values = || region.cells().filter_map(|cell| cell.value);
        region.range = values().reduce(f64::min).zip(values().reduce(f64::max)).unwrap_or_default();
    }
    render(&region)
}

impl MapRegion {
    fn cells(&self) -> impl Iterator<Item = &MapCell> {
        self.map.clusters.iter().flat_map(|cluster| &cluster.hosts).flat_map(|host| &host.devices)
    }

    fn size(&self) -> &'static str {
        match self.cells().count() {
            ..=128 => "large",
            129..=1_500 => "medium",
            _ => "small",
        }
    }

    fn class(&self, cell: &MapCell) -> &'static str {
        let (low, high) = self.range;
        // With only one value the share is NaN, which becomes the palest shade.
        let shade = |value: f64| SHADES[(((value - low) / (high - low) * 5.0) as usize).min(4)];
        if self.measure.is_none() { cell.state } else { cell.value.map_or("absent", shade) }
    }

    fn text(&self, cell: &MapCell) -> String {
        let Some(measure) = self.measure else { return format!("mostly {}", cell.state) };
        let value = cell.value.map(|number| Value { number, estimated: false, partial: false });
        let mark = if cell.estimated { "~" } else { "" };
        value.map_or("not reported".into(), |_| {
            format!("{mark}{}", Cell::new(measure, value, self.currency).text)
        })
    }

    fn link(cell: &MapCell) -> Link {
        Link::to("").and("panel", format_args!("device:{}", cell.uuid))
    }

    /// Each class with its meaning and its number of GPUs.
    fn legend(&self) -> Vec<(&'static str, String, f64)> {
        let (low, high) = self.range;
        let entries = match self.measure {
            None => STATES.map(|state| (state, format!("Mostly {state}"))).into(),
            Some(measure) => {
                let edge = |at: usize| {
                    format::quantity(
                        measure.unit_in(self.currency),
                        low + (high - low) * at as f64 / 5.0,
                    )
                };
                let shades = SHADES.into_iter().enumerate().take(if high > low { 5 } else { 1 });
                let shades =
                    shades.map(|(at, class)| (class, format!("{} to {}", edge(at), edge(at + 1))));
                Vec::from_iter(shades.chain([("absent", "Not reported".to_owned())]))
            }
        };
        let count = |class| self.cells().filter(|cell| self.class(cell) == class).count() as f64;
        entries.into_iter().map(|(class, label)| (class, label, count(class))).collect()
    }
}
