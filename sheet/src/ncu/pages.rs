//! The raw page, with a row for each launch, and the details page, with a row for each of its metrics.

use super::names::{self, MODEL};
use crate::Error;
use crate::line::{Line, LineCell, Lines, trimmed};
use crate::source::Delimited;
use crate::wording::quoted;

/// A figure as it is written.
pub struct Entry {
    /// Counted from 0.
    pub launch: usize,
    /// Its place among the names.
    pub name: usize,
    pub row: u64,
    pub unit: String,
    pub text: String,
}

#[derive(Default)]
pub struct Export {
    pub launches: usize,
    /// In the order of the launches.
    pub entries: Vec<Entry>,
    pub model: Option<String>,
}

struct Table<'a> {
    lines: Delimited<'a>,
    header: Line,
    /// The place of the launches' ids.
    id: Option<usize>,
}

pub fn read(text: &str, most_launches: usize) -> Result<Export, Error> {
    let mut table = Table::find(text)?;
    let export = match ["Metric Name", "Metric Value"].map(|name| table.column(name)) {
        [Some(name), Some(value)] => table.details(name, value, most_launches),
        _ => table.raw(most_launches),
    };
    // The reader of any CSV takes an open quote for a typing error.
    export.map_err(|error| match error.row.filter(|_| error.problem.contains("never closed")) {
        Some(row) => cut_off(row),
        None => error,
    })
}

fn cut_off(row: u64) -> Error {
    Error::of_row(row, "the export is cut off here; export it again, and copy all of it")
}

fn cell(line: &Line, place: Option<usize>) -> &str {
    line.cells().find(|cell| Some(cell.place) == place).map_or("", |cell| cell.text)
}

/// `None` unless the line is an export's header, whose columns may be in any order.
fn delimiter_of(line: &str) -> Option<u8> {
    b",;\t|".iter().copied().find(|&delimiter| {
        ["ID", "Kernel Name"].iter().all(|name| {
            line.split(char::from(delimiter))
                .any(|title| trimmed(title).trim_matches(['"', ' ']).eq_ignore_ascii_case(name))
        })
    })
}

impl<'a> Table<'a> {
    /// The program's own output comes before the header.
    fn find(text: &'a str) -> Result<Self, Error> {
        let mut rest = text;
        for (row, own) in (1..).zip(text.split_inclusive('\n')) {
            if let Some(delimiter) = delimiter_of(own) {
                let lines = Delimited::new(rest, row, delimiter);
                let mut table = Self { lines, header: Line::default(), id: None };
                table.lines.read(&mut table.header).map_err(|_| cut_off(row))?;
                table.id = table.column("ID");
                return Ok(table);
            }
            rest = &rest[own.len()..];
        }
        Err(
            match text.lines().find(|line| {
                line.starts_with("==ERROR==") || line.starts_with("==WARNING== No kernels")
            }) {
                Some(line) => Error::of_file(format!(
                    "ncu wrote no table, and said {}; see to that, and export it again",
                    quoted(line)
                )),
                None => Error::of_file(
                    "the file has no header with ID and Kernel Name, so it is not from Nsight Compute; make it with ncu --csv",
                ),
            },
        )
    }

    fn column(&self, name: &str) -> Option<usize> {
        self.header.cells().find(|cell| cell.text.eq_ignore_ascii_case(name)).map(|cell| cell.place)
    }

    /// It passes over ncu's messages and side tables, and a header that comes again.
    fn next_of_a_launch(&mut self, line: &mut Line) -> Result<Option<u64>, Error> {
        // A side table's rows can have a number for an id too. They are as wide as its own header and,
        // since a spreadsheet pads all rows to one width, no fuller.
        let mut side = None::<(Option<usize>, usize)>;
        while self.lines.read(line)? {
            let (id, filled) = (cell(line, self.id), line.cells().count());
            let is_aside =
                side.is_some_and(|(fields, most)| fields == line.fields && filled <= most);
            match id.parse::<u64>() {
                Ok(_) if is_aside => continue,
                Ok(number) => return Ok(Some(number)),
                Err(_) => side = id.ends_with(" ID").then_some((line.fields, filled)),
            }
            let is_header = line.cells().any(|cell| cell.text.eq_ignore_ascii_case("ID"));
            if is_header && !line.has_text_of(&self.header) {
                return Err(Error::of_row(
                    line.row,
                    "begins a second export, with other columns; send one export",
                ));
            }
        }
        Ok(None)
    }

    fn raw(&mut self, most_launches: usize) -> Result<Export, Error> {
        let (mut export, mut units, mut line) =
            (Export::default(), Line::default(), Line::default());
        if !self.lines.read(&mut units)? || units.fields < self.header.fields {
            return Err(cut_off(units.row.max(self.header.row)));
        }
        if !cell(&units, self.id).is_empty() {
            return Err(Error::of_row(
                units.row,
                "should give the units, under the header; export it again",
            ));
        }
        let known = |cell: LineCell| Some((cell.place, names::find("", cell.text)?));
        let (columns, model) =
            (Vec::from_iter(self.header.cells().filter_map(known)), self.column(MODEL));
        while self.next_of_a_launch(&mut line)?.is_some() {
            if line.fields < self.header.fields {
                return Err(cut_off(line.row));
            }
            line.fit_under(&self.header)?;
            export.begin_launch(most_launches)?;
            export.note_model(line.row, cell(&line, model))?;
            for &(place, name) in &columns {
                export.add(name, line.row, cell(&units, Some(place)), cell(&line, Some(place)));
            }
        }
        Ok(export)
    }

    fn details(
        &mut self,
        name: usize,
        value: usize,
        most_launches: usize,
    ) -> Result<Export, Error> {
        let (mut export, mut line, mut current) = (Export::default(), Line::default(), None);
        let [section, unit] = ["Section Name", "Metric Unit"].map(|own| self.column(own));
        let last_place = section.max(unit).max(Some(name.max(value)));
        // Of the launch before the last, and of the last.
        let (mut metrics, mut last_row) = ([0; 2], 0);
        while let Some(id) = self.next_of_a_launch(&mut line)? {
            if line.fields <= last_place {
                return Err(cut_off(line.row));
            }
            if current.replace(id) != Some(id) {
                export.begin_launch(most_launches)?;
                metrics = [metrics[1], 0];
            }
            let [section, name, unit, value] =
                [section, Some(name), unit, Some(value)].map(|place| cell(&line, place));
            if let Some(name) = names::find(section, name) {
                export.add(name, line.row, unit, value);
                metrics[1] += 1;
            } else if name == MODEL {
                export.note_model(line.row, value)?;
            }
            last_row = line.row;
        }
        if metrics[1] < metrics[0] { Err(cut_off(last_row)) } else { Ok(export) }
    }
}

impl Export {
    fn begin_launch(&mut self, most: usize) -> Result<(), Error> {
        self.launches += 1;
        match self.launches <= most {
            true => Ok(()),
            false => Err(Error::of_size(format!(
                "the export has over {most} launches; keep to one step with --launch-skip and --launch-count"
            ))),
        }
    }

    fn add(&mut self, name: usize, row: u64, unit: &str, text: &str) {
        if !["", "n/a", "nan", "no data"].iter().any(|none| none.eq_ignore_ascii_case(text)) {
            self.entries.push(Entry {
                launch: self.launches - 1,
                name,
                row,
                unit: unit.into(),
                text: text.into(),
            });
        }
    }

    fn note_model(&mut self, row: u64, model: &str) -> Result<(), Error> {
        match &self.model {
            Some(known) if !model.is_empty() && known != model => {
                let problem = format!(
                    "is {}, and was {} before; export one model's launches",
                    quoted(model),
                    quoted(known)
                );
                return Err(Error::of_cell(row, MODEL, problem));
            }
            None if !model.is_empty() => self.model = Some(model.into()),
            _ => {}
        }
        Ok(())
    }
}
