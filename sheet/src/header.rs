//! Finds the header among a file's first lines, and says which column is which.

use crate::Error;
use crate::line::{Line, Lines};
use crate::schema::{Lookup, Name, Schema};
use crate::wording::{letters, quoted};

/// Far more than any title block, and few enough to search once for each delimiter.
pub const MOST_LINES_ABOVE: usize = 100;
/// `sacct --format ALL` prints about 120.
pub const MOST_COLUMNS: usize = 1_000;
/// Longer text is prose, and no column's title.
const MOST_TITLE_BYTES: usize = 200;

/// How much a line looks like a header. Later fields only break ties.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Likeness {
    /// A title of one word, such as "Price", can be complete without being sure.
    pub is_sure: bool,
    known_columns: usize,
    is_complete: bool,
}

pub struct Header<'a> {
    pub schema: &'a Schema<'a>,
    pub line: Line,
    pub likeness: Likeness,
}

pub struct Column {
    pub place: usize,
    pub name: String,
    /// As the file spells it.
    pub title: String,
}

impl<'a> Header<'a> {
    /// The first line that is surely a header, or else the one that is most like one.
    pub fn find(lines: &mut dyn Lines, schemas: &'a [Schema<'a>]) -> Result<Option<Self>, Error> {
        let (mut best, mut line) = (None::<Self>, Line::default());
        let (lookups, mut cells) = (Vec::from_iter(schemas.iter().map(Lookup::of)), 0);
        for _ in 0..=MOST_LINES_ABOVE {
            match lines.read(&mut line) {
                Ok(true) => {}
                Err(error) if error.too_large => return Err(error),
                // Either the delimiter is the wrong one, or reading the rows will report it.
                Ok(false) | Err(_) => break,
            }
            for lookup in &lookups {
                let likeness = likeness(&line, lookup);
                if likeness.known_columns > 0 && likeness.beats(best.as_ref()) {
                    best = Some(Self { schema: lookup.schema, line: line.clone(), likeness });
                }
            }
            // So many cells are a table's body, and no title block.
            cells += line.cells().count();
            if cells > MOST_COLUMNS || best.as_ref().is_some_and(|header| header.likeness.is_sure) {
                break;
            }
        }
        Ok(best)
    }

    /// The columns to keep, from left to right.
    pub fn columns(&self) -> Result<Vec<Column>, Error> {
        let named = Vec::from_iter(names(&self.line, &Lookup::of(self.schema)));
        let has_exact = |text: &str| named.iter().any(|(.., n)| !n.is_alias && n.text == text);
        let mut columns = Vec::<Column>::new();
        for (place, title, name) in &named {
            if name.is_alias && has_exact(&name.text) {
                continue;
            }
            let title = Vec::from_iter(title.split_whitespace()).join(" ");
            match columns.iter().find(|column| column.name == name.text) {
                None => columns.push(Column { place: *place, name: name.text.clone(), title }),
                Some(_) if self.schema.is_sacct => {}
                Some(first) => {
                    let problem = format!(
                        "is in the header twice, as {} in column {} and {} in column {}; \
                         delete or rename one",
                        quoted(&first.title),
                        letters(first.place),
                        quoted(&title),
                        letters(*place),
                    );
                    return Err(Error::of_cell(self.line.row, &title, problem));
                }
            }
        }
        match missing(self.schema, |name| columns.iter().any(|column| column.name == name)) {
            None => Ok(columns),
            Some(name) => {
                let problem = format!("is not in the header; {}", self.schema.advice);
                Err(Error::of_cell(self.line.row, name, problem))
            }
        }
    }
}

impl Likeness {
    pub fn beats(self, best: Option<&Header>) -> bool {
        best.is_none_or(|best| !best.likeness.is_sure && self > best.likeness)
    }
}

fn titles(line: &Line) -> impl Iterator<Item = (usize, &str)> {
    let cells = line.cells().take(MOST_COLUMNS).map(|cell| (cell.place, cell.text));
    cells.filter(|(_, title)| title.len() <= MOST_TITLE_BYTES)
}

fn names<'a>(line: &'a Line, lookup: &Lookup) -> impl Iterator<Item = (usize, &'a str, Name)> {
    titles(line).filter_map(|(place, title)| Some((place, title, lookup.known_or_other(title)?)))
}

fn missing<'a>(schema: &Schema<'a>, has: impl Fn(&str) -> bool) -> Option<&'a str> {
    let group = schema.needs.iter().find(|group| !group.iter().any(|name| has(name)))?;
    group.first().copied()
}

fn likeness(line: &Line, lookup: &Lookup) -> Likeness {
    let known = Vec::from_iter(titles(line).filter_map(|(_, title)| lookup.known(title)));
    let is_complete =
        missing(lookup.schema, |text| known.iter().any(|name| name.text == text)).is_none();
    let is_sure = is_complete && names(line, lookup).nth(1).is_some();
    Likeness { is_sure, known_columns: known.len(), is_complete }
}
