//! The inventory table: a page of rows, with the hosts or devices of each open one beneath it.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::Settings;
use super::columns::Column;
use super::subject::{Subject, describe};
use crate::accounts::OrganisationId;
use crate::error::Result;
use crate::findings::list::{self, Brief, FindingQuery, Reach};
use crate::fleet::{Answer, Filter, Grouping, Measure, Order, Page, Question, Row};
use crate::parameters::Parameters;
use crate::telemetry::Store;
use crate::web::frame::Frame;
use crate::web::link::{Link, RECOMMENDATIONS, TIME};
use crate::web::recommendations;

const ROWS: usize = 100;
/// Each is one more tally. Opening another closes the oldest.
const MOST_OPEN: usize = 16;

pub struct Inventory {
    pub headings: Vec<Heading>,
    pub rows: Vec<TreeRow>,
    pub row_count: usize,
    pub next: Option<String>,
}

pub struct Heading {
    pub label: String,
    pub meaning: &'static str,
    pub numeric: bool,
    pub sort: Option<Link>,
    /// As `aria-sort` has it, on the column that the table is sorted by.
    pub sorted: Option<&'static str>,
}

pub struct TreeRow {
    /// The same from one refresh to the next, so that focus stays with its row.
    pub id: u64,
    pub depth: usize,
    pub label: String,
    pub detail: String,
    pub panel: Link,
    pub toggle: Option<Link>,
    pub open: bool,
    pub row: Row,
    subject: Subject,
    pub advice: Option<(Brief, String)>,
    /// Under the last of an open row's children, when there are more than it shows.
    pub more: Vec<(usize, Link)>,
}

/// A row that can be open: a group, a host, or a host within a group.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Opened {
    /// The inner `None` is the group of untagged parts.
    group: Option<Option<String>>,
    host: Option<String>,
}

impl Opened {
    pub fn all(frame: &Frame) -> Vec<Self> {
        let mut all = Vec::from_iter(frame.parameters.all("open").map(Self::parse));
        all.split_off(all.len().saturating_sub(MOST_OPEN))
    }

    /// It is a small query string of its own.
    fn parse(token: &str) -> Self {
        let parameters = Parameters::parse(Some(token));
        let first = |name| parameters.all(name).next().map(str::to_owned);
        Self {
            group: first("in").map(Some).or(first("untagged").map(|_| None)),
            host: first("host"),
        }
    }

    fn token(&self) -> String {
        let link = match &self.group {
            None => Link::to(""),
            Some(None) => Link::to("").and("untagged", ""),
            Some(Some(value)) => Link::to("").and("in", value),
        };
        self.host.iter().fold(link, |link, host| link.and("host", host)).query()
    }

    fn is_within(&self, outer: &Self) -> bool {
        self == outer || (outer.host.is_none() && self.group == outer.group)
    }

    /// For the rows beneath it.
    pub fn question(&self, filter: &Filter, top: &Grouping, measures: &[Measure]) -> Question {
        let filter = match (top, &self.group) {
            (Grouping::Tag(key), Some(value)) => filter.within(key, value.as_deref()),
            _ => filter.clone(),
        };
        match &self.host {
            Some(id) => Question::new(&filter.on_host(id), Grouping::Device, measures),
            None => Question::new(&filter, Grouping::Host, measures),
        }
    }
}

impl Inventory {
    /// The first answer is the table's own, and the others go with `opened`.
    pub(super) fn new(
        frame: &Frame,
        settings: &Settings,
        opened: &[Opened],
        answers: &[Answer],
    ) -> Result<Self> {
        let table = answers[0].table(&Page {
            order: settings.order,
            limit: ROWS,
            cursor: frame.cursor(),
        })?;
        let mut tree = Tree { frame, settings, opened, answers: &answers[1..], rows: Vec::new() };
        tree.add(table.rows, &Opened::default(), 0)?;
        Ok(Self {
            headings: headings(&frame.link, settings),
            rows: tree.rows,
            row_count: table.row_count,
            next: table.next,
        })
    }

    pub async fn add_findings(
        &mut self,
        store: &Store,
        organisation: OrganisationId,
        frame: &Frame,
    ) -> Result<()> {
        let entry = |row: &TreeRow| match &row.subject {
            Subject::Group { key, value } => Some(Reach::Tag(key, value.as_ref()?).entry()),
            Subject::Host(id) => Some(Reach::Host(id).entry()),
            Subject::Device(uuid) => Some(Reach::Device(uuid).entry()),
        };
        let (query, entries) =
            (FindingQuery::open(&frame.filter, 0), self.rows.iter().filter_map(entry).collect());
        let briefs = list::briefs(store, organisation, &query, entries).await?;
        for row in &mut self.rows {
            let link = |brief: &Brief| match brief.count {
                1 => recommendations::path(brief.id),
                _ => row.subject.narrow(&frame.link).at(RECOMMENDATIONS).without(&TIME).to_string(),
            };
            row.advice = entry(row)
                .and_then(|entry| briefs.get(&entry))
                .map(|brief| (brief.clone(), link(brief)));
        }
        Ok(())
    }
}

fn headings(link: &Link, settings: &Settings) -> Vec<Heading> {
    let Order { by, descending } = settings.order;
    let sortable = |own: Option<Measure>, label: String, meaning| {
        let next_descends = if own == by { !descending } else { own.is_some() };
        let sort = link.with("sort", own.map_or("name", Measure::name));
        Heading {
            sort: Some(sort.with("order", if next_descends { "desc" } else { "asc" })),
            sorted: (own == by).then_some(if descending { "descending" } else { "ascending" }),
            numeric: own.is_some(),
            label,
            meaning,
        }
    };
    let heading = |column: &Column| {
        let (label, meaning) = (column.label().to_owned(), column.meaning());
        match column.measure() {
            Some(measure) => sortable(Some(measure), label, meaning),
            None => Heading { label, meaning, numeric: false, sort: None, sorted: None },
        }
    };
    let name = sortable(
        None,
        crate::web::format::capitalised(settings.noun()),
        "Opens a panel with more.",
    );
    [name].into_iter().chain(settings.columns.iter().map(heading)).collect()
}

struct Tree<'a> {
    frame: &'a Frame,
    settings: &'a Settings,
    opened: &'a [Opened],
    answers: &'a [Answer],
    rows: Vec<TreeRow>,
}

impl Tree<'_> {
    fn add(&mut self, rows: Vec<Row>, parent: &Opened, depth: usize) -> Result<()> {
        let here = self.frame.here.without(&["panel"]);
        for row in rows {
            let subject = Subject::of(&row, self.settings.noun());
            let own = match &subject {
                Subject::Group { value, .. } => {
                    Some(Opened { group: Some(value.clone()), host: None })
                }
                Subject::Host(id) => Some(Opened { host: Some(id.clone()), ..parent.clone() }),
                Subject::Device(_) => None,
            };
            let answer = self
                .opened
                .iter()
                .position(|open| Some(open) == own.as_ref())
                .map(|at| &self.answers[at]);
            let toggle = own.as_ref().map(|own| match answer {
                Some(_) => here
                    .keeping(|name, token| name != "open" || !Opened::parse(token).is_within(own)),
                None => here.and("open", own.token()),
            });
            let (label, detail) = describe(&row, &subject, depth);
            let mut id = DefaultHasher::new();
            (parent, subject.to_string()).hash(&mut id);
            let (id, panel, open) = (id.finish(), here.with("panel", &subject), answer.is_some());
            self.rows.push(TreeRow {
                id,
                depth,
                label,
                detail,
                panel,
                toggle,
                open,
                row,
                subject: subject.clone(),
                advice: None,
                more: Vec::new(),
            });

            let Some((own, answer)) = own.zip(answer) else { continue };
            let children =
                answer.table(&Page { order: self.settings.order, limit: ROWS, cursor: None })?;
            self.add(children.rows, &own, depth + 1)?;
            if let Some(last) = self.rows.last_mut().filter(|_| children.next.is_some()) {
                last.more.push((children.row_count, subject.rows_link(&self.frame.link)));
            }
        }
        Ok(())
    }
}
