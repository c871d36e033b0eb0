//! What a row of the inventory stands for: a group, a host or a device.

use std::fmt::{self, Display};

use crate::fleet::{Filter, Row};
use crate::parameters::FILTER;
use crate::web::format;
use crate::web::link::Link;

/// What a panel is about, as its address has it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subject {
    Group { key: String, value: Option<String> },
    Host(String),
    Device(String),
}

impl Subject {
    /// `key` is the tag that the table is grouped by, if it is.
    pub fn of(row: &Row, key: &str) -> Self {
        match (&row.host, row.index) {
            (Some(_), Some(_)) => Self::Device(row.name.clone().unwrap_or_default()),
            (Some(host), None) => Self::Host(host.id.clone()),
            (None, _) => Self::Group { key: key.to_owned(), value: row.name.clone() },
        }
    }

    pub fn parse(text: &str) -> Option<Self> {
        let (kind, rest) = text.split_once(':')?;
        match kind {
            "host" => Some(Self::Host(rest.to_owned())),
            "device" => Some(Self::Device(rest.to_owned())),
            "untagged" => Some(Self::Group { key: rest.to_owned(), value: None }),
            "tag" => rest
                .split_once(':')
                .map(|(key, value)| Self::Group { key: key.into(), value: Some(value.into()) }),
            _ => None,
        }
    }

    pub fn title(&self) -> String {
        match self {
            Self::Group { key, value } => value.clone().unwrap_or_else(|| format!("No {key}")),
            Self::Host(name) | Self::Device(name) => name.clone(),
        }
    }

    /// A group keeps the page's filter, so that it agrees with its row. Hardware is shown whole.
    pub fn filter(&self, of_page: &Filter) -> Filter {
        match self {
            Self::Group { key, value } => of_page.within(key, value.as_deref()),
            Self::Host(id) => Filter::default().on_host(id),
            Self::Device(uuid) => Filter::default().on_device(uuid),
        }
    }

    /// The same as [`Self::filter`], for an address.
    pub fn narrow(&self, link: &Link) -> Link {
        match self {
            Self::Group { key, value } => link.within(key, value.as_deref()),
            Self::Host(id) => link.without(&FILTER).with("host", id),
            Self::Device(uuid) => link.without(&FILTER).with("device", uuid),
        }
    }

    /// The table of its hosts, or of its devices.
    pub fn rows_link(&self, link: &Link) -> Link {
        let by = if matches!(self, Self::Group { .. }) { "host" } else { "device" };
        self.narrow(link).without(&["group", "open", "show"]).with("by", by)
    }
}

impl Display for Subject {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Group { key, value: Some(value) } => write!(out, "tag:{key}:{value}"),
            Self::Group { key, value: None } => write!(out, "untagged:{key}"),
            Self::Host(id) => write!(out, "host:{id}"),
            Self::Device(uuid) => write!(out, "device:{uuid}"),
        }
    }
}

/// A row's label and its detail. Beneath another row, it need not repeat where it is.
pub fn describe(row: &Row, subject: &Subject, depth: usize) -> (String, String) {
    let host = row.host.as_ref();
    let host_name = host.map_or("", |host| &host.name);
    match subject {
        Subject::Group { .. } => (subject.title(), String::new()),
        Subject::Host(_) => {
            let cluster = host.and_then(|host| host.tags.get("cluster")).filter(|_| depth == 0);
            (host_name.to_owned(), cluster.cloned().unwrap_or_default())
        }
        Subject::Device(uuid) => {
            let host_name = if depth == 0 { host_name } else { "" };
            let label = format!("{host_name} GPU {}", row.index.unwrap_or_default());
            (label.trim_start().to_owned(), format::short_uuid(uuid))
        }
    }
}
