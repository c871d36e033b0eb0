//! Statements as files. Text is never left in a form that a spreadsheet would run.

use anyhow::Result;
use rust_xlsxwriter::{Format, Workbook, Worksheet, utility};

use super::focus;
use super::statement::Statement;
use super::view::{Charges, Line, Per};
use crate::accounts::organisations::Organisation;
use crate::download::{self, Download, as_text};
use crate::money::Cents;

/// A workbook is built in memory, at about 2 KB for each row.
const MOST_DAILY_ROWS: usize = 50_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    Csv,
    Xlsx,
    Focus,
}

#[derive(Clone, Copy)]
enum Column {
    Money(fn(&Charges) -> Cents),
    Quantity(fn(&Charges) -> Option<f64>),
}

use Column::{Money, Quantity};

const COLUMNS: [(&str, Column); 16] = [
    ("total", Money(|own| own.total)),
    ("direct", Money(|own| own.direct)),
    ("borrowed", Money(|own| own.borrowed)),
    ("credit", Money(|own| own.credit)),
    ("unallocated", Money(|own| own.unallocated)),
    ("adjustment", Money(|own| own.adjustment)),
    ("idle", Money(|own| own.idle)),
    ("discount", Money(|own| own.discount)),
    ("gpu_hours", Quantity(|own| Some(own.gpu_hours))),
    ("borrowed_gpu_hours", Quantity(|own| Some(own.borrowed_gpu_hours))),
    ("lent_gpu_hours", Quantity(|own| Some(own.lent_gpu_hours))),
    ("unallocated_gpu_hours", Quantity(|own| Some(own.unallocated_gpu_hours))),
    ("unpriced_gpu_hours", Quantity(|own| Some(own.unpriced_gpu_hours))),
    ("estimated_gpu_hours", Quantity(|own| Some(own.estimated_gpu_hours))),
    ("energy_kwh", Quantity(|own| own.energy_kwh)),
    ("co2e_tonnes", Quantity(|own| own.co2e_tonnes)),
];

impl FileKind {
    pub const ALL: [Self; 3] = [Self::Csv, Self::Xlsx, Self::Focus];

    pub fn name(self) -> &'static str {
        match self {
            Self::Csv => "csv",
            Self::Xlsx => "xlsx",
            Self::Focus => "focus",
        }
    }
}

impl Column {
    /// `None` is unknown, and becomes an empty cell.
    fn of(self, charges: &Charges) -> Option<f64> {
        match self {
            Money(amount) => (!charges.is_unpriced()).then(|| amount(charges).amount()),
            Quantity(quantity) => quantity(charges),
        }
    }
}

/// It can take seconds, so it runs off the async threads.
pub async fn file(
    statement: Statement,
    home: &Organisation,
    kind: FileKind,
    per: Per,
) -> crate::error::Result<Download> {
    let home = home.clone();
    let write = move || -> Result<Download> {
        let plain = |letter: char| if letter.is_ascii_alphanumeric() { letter } else { '_' };
        let label = if home.simulated { "simulated" } else { "costs" };
        let stem = format!(
            "gpuherd-{label}-{}-by-{}",
            statement.month,
            String::from_iter(statement.by.chars().take(40).map(plain))
        );
        Ok(match kind {
            FileKind::Csv => Download::csv(stem, csv(&statement, per)?),
            FileKind::Focus => Download::csv(stem + "-focus", focus::csv(&statement, &home, per)?),
            FileKind::Xlsx => Download {
                name: stem + ".xlsx",
                kind: download::XLSX,
                body: workbook(&statement, &home)?,
            },
        })
    };
    Ok(tokio::task::spawn_blocking(write).await??)
}

fn headings(statement: &Statement) -> [&str; 5] {
    ["period", "kind", &statement.by, "currency", "partial"]
}

fn texts(statement: &Statement, line: &Line) -> [String; 5] {
    let Charges { energy_partial, co2e_partial, unpriced_gpu_hours, .. } = line.charges;
    let partial =
        [("cost", unpriced_gpu_hours > 0.0), ("energy", energy_partial), ("co2e", co2e_partial)];
    [
        line.date.map_or(statement.month.to_string(), |date| date.to_string()),
        line.id.kind.name().to_owned(),
        line.label.clone(),
        statement.basis.settings.currency.to_string(),
        Vec::from_iter(partial.into_iter().filter(|own| own.1).map(|own| own.0)).join(" "),
    ]
}

/// It has no row of totals, so that its columns can be summed.
fn csv(statement: &Statement, per: Per) -> Result<Vec<u8>> {
    // Without the byte-order mark, Excel misreads anything but ASCII.
    let mut writer = csv::Writer::from_writer(Vec::from("\u{feff}"));
    let header = headings(statement).into_iter().chain(COLUMNS.map(|(name, _)| name));
    writer.write_record(header.map(|name| as_text(name).into_owned()))?;
    for line in statement.lines(per).0 {
        let numbers = COLUMNS.map(|(_, column)| match (column, column.of(&line.charges)) {
            (_, None) => String::new(),
            (Money(_), Some(amount)) => format!("{amount:.2}"),
            (Quantity(_), Some(quantity)) => ((quantity * 1e9).round() / 1e9).to_string(),
        });
        writer.write_record(
            texts(statement, &line)
                .map(|text| as_text(&text).into_owned())
                .into_iter()
                .chain(numbers),
        )?;
    }
    Ok(writer.into_inner()?)
}

fn workbook(statement: &Statement, home: &Organisation) -> Result<Vec<u8>> {
    let (mut book, settings) = (Workbook::new(), statement.basis.settings);
    write_lines(book.add_worksheet().set_name("Month")?, statement, statement.lines(Per::Month))?;
    let daily = Some(statement.lines(Per::Day)).filter(|(lines, _)| lines.len() <= MOST_DAILY_ROWS);
    let days = if daily.is_some() {
        "On their own sheet"
    } else {
        "Too many for a workbook; export them as CSV"
    };
    if let Some(daily) = daily {
        write_lines(book.add_worksheet().set_name("Days")?, statement, daily)?;
    }
    if !statement.adjustments.is_empty() {
        let sheet = book.add_worksheet().set_name("Adjustments")?;
        sheet.write_row_with_format(
            0,
            0,
            ["corrects", &statement.by, "amount"],
            &Format::new().set_bold(),
        )?;
        for (row, own) in (1..).zip(statement.adjustments()) {
            sheet.write_row(row, 0, [own.month.to_string(), own.label])?;
            sheet.write_number_with_format(
                row,
                2,
                own.amount.amount(),
                &Format::new().set_num_format("#,##0.00"),
            )?;
        }
        sheet.autofit();
    }
    let state = statement
        .closed
        .as_ref()
        .map_or("Open, so its figures can still change".into(), |closed| {
            format!("Closed on {} by {}", closed.at.format("%F %R UTC"), closed.by)
        });
    let about = book.add_worksheet().set_name("About")?;
    for (row, fact) in (0..).zip([
        ["Organisation", &home.name],
        ["Data", if home.simulated { "Simulated" } else { "Reported by its hosts" }],
        ["Month", &statement.month.label()],
        ["State", &state],
        ["Time zone", settings.time_zone.name()],
        ["Unallocated cost", settings.unallocated.label()],
        ["Discount for borrowing", &format!("{}%", settings.borrow_discount_percent)],
        ["Days", days],
    ]) {
        about.write_row(row, 0, fact)?;
    }
    about.autofit();
    Ok(book.save_to_buffer()?)
}

/// Text goes into string cells, which a spreadsheet never runs.
fn write_lines(
    sheet: &mut Worksheet,
    statement: &Statement,
    (lines, total): (Vec<Line>, Charges),
) -> Result<()> {
    let (bold, headings) = (Format::new().set_bold(), headings(statement));
    let formats = COLUMNS.map(|(name, _)| {
        Format::new().set_num_format(if name == "co2e_tonnes" { "#,##0.000" } else { "#,##0.00" })
    });
    sheet.write_row_with_format(
        0,
        0,
        headings.into_iter().chain(COLUMNS.map(|(name, _)| name)),
        &bold,
    )?;
    let (first, last) = (headings.len() as u16, lines.len() as u32);
    for (row, line) in (1..).zip(&lines) {
        sheet.write_row(row, 0, texts(statement, line))?;
        for ((at, (_, column)), format) in (first..).zip(COLUMNS).zip(&formats) {
            if let Some(number) = column.of(&line.charges) {
                sheet.write_number_with_format(row, at, number, format)?;
            }
        }
    }
    // After an empty row, so that sorting and filtering leave it alone.
    sheet.write_string_with_format(last + 2, 0, "Total", &bold)?;
    for ((at, (name, column)), format) in (first..).zip(COLUMNS).zip(formats) {
        sheet.set_column_width(at, (name.len() + 3).max(15) as f64)?;
        if let Some(sum) = column.of(&total).filter(|_| last > 0) {
            let formula = rust_xlsxwriter::Formula::new(format!(
                "=SUM({})",
                utility::cell_range(1, at, last, at)
            ));
            sheet.write_formula_with_format(
                last + 2,
                at,
                formula.set_result(sum.to_string()),
                &format.set_bold(),
            )?;
        }
    }
    for (at, width) in (0..).zip([12, 19, 32, 11, 12]) {
        sheet.set_column_width(at, width)?;
    }
    sheet.set_freeze_panes(1, 3)?.autofilter(0, 0, last, first + COLUMNS.len() as u16 - 1)?;
    Ok(())
}
