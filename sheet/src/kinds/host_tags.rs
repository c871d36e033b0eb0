//! Tags to set on hosts, one column for each key.

use std::collections::{BTreeMap, HashMap};

use super::{tags, totals};
use crate::schema::Schema;
use crate::{Error, Options, Rows, source};

/// Every row gets an entry for every key, filled or not.
const MOST_KEYS: usize = 64;

const SCHEMA: Schema = Schema {
    holds: "hosts",
    columns: &[("host", "hostname node nodename")],
    needs: &[&["host"]],
    other: tags::from_any,
    advice: "begin it with host and a column for each tag, as in host,cluster,cost_center",
    ..Schema::PLAIN
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostTags {
    pub host: String,
    /// None where the cell is empty.
    pub tags: BTreeMap<String, Option<String>>,
}

pub fn host_tags(bytes: &[u8], options: Options) -> Result<Rows<HostTags>, Error> {
    let table = source::read(bytes, options, &[SCHEMA])?;
    let keys = table.columns.iter().filter_map(|column| column.name.strip_prefix(tags::PREFIX));
    let keys = Vec::from_iter(keys);
    if !(1..=MOST_KEYS).contains(&keys.len()) {
        let problem = format!("has {} columns of tags; give 1 to {MOST_KEYS}", keys.len());
        return Err(Error::of_row(table.header_row, problem));
    }
    let mut seen = HashMap::new();
    table.map(|row| {
        let host = row.need("host")?;
        totals::refuse_label(host)?;
        // A footnote would otherwise pass for a host with no tags.
        let is_name = host.text.starts_with(char::is_alphanumeric) && !host.text.contains(' ');
        if !is_name && row.cells().count() == 1 {
            return Err(host.error("is not a host's name; correct it, or delete the row"));
        }
        if let Some(first) = seen.insert(host.text, row.number) {
            return Err(host.error(format!("is in row {first} too; give each host one row")));
        }
        let mut tags = BTreeMap::from_iter(keys.iter().map(|&key| (key.to_owned(), None)));
        tags.extend(row.cells().filter_map(|cell| {
            Some((cell.name().strip_prefix(tags::PREFIX)?.into(), Some(cell.text.into())))
        }));
        Ok(HostTags { host: host.text.into(), tags })
    })
}
