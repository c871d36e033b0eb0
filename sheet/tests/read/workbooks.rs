use std::io::{Cursor, Read, Write};

use gpuherd_sheet::{Error, Price, Rate, Rows, TeamFrom, jobs, prices};
use rust_xlsxwriter::{Format, Formula, Workbook, Worksheet, XlsxError};
use zip::write::SimpleFileOptions;
use zip::{ZipArchive, ZipWriter};

use crate::{OPTIONS, assert_refused, utc, values};

type Edit = fn(&mut Worksheet) -> Result<&mut Worksheet, XlsxError>;

const SHEET: &str = "xl/worksheets/sheet1.xml";
/// A spreadsheet's number for 2026-03-04.
const MARCH_4: f64 = 46_085.0;

fn shown(code: &str) -> Format {
    Format::new().set_num_format(code)
}

/// A title, a header in row 3 and one price in row 4, then the edit.
pub fn book(edit: Edit) -> Vec<u8> {
    let mut book = Workbook::new();
    let sheet = book.add_worksheet().write(0, 0, "Prices");
    let sheet = sheet.and_then(|sheet| sheet.write_row(2, 0, ["model", "price", "to"]));
    let sheet = sheet.and_then(|sheet| sheet.write(3, 0, "H100")?.write(3, 1, 1.234));
    sheet.and_then(edit).expect("cells within the sheet");
    book.save_to_buffer().expect("a workbook")
}

/// Packs the workbook again with each part passed through `change`, by its name.
pub fn repacked(book: &[u8], mut change: impl FnMut(&str, String) -> String) -> Vec<u8> {
    let mut archive = ZipArchive::new(Cursor::new(book)).expect("a zip archive");
    let mut writer = ZipWriter::new(Cursor::new(Vec::new()));
    for index in 0..archive.len() {
        let (mut part, mut xml) = (archive.by_index(index).expect("a part"), String::new());
        part.read_to_string(&mut xml).expect("text");
        let name = String::from_utf8_lossy(part.name_raw()).into_owned();
        writer.start_file(&name, SimpleFileOptions::default()).expect("a new part");
        writer.write_all(change(&name, xml).as_bytes()).expect("room in memory");
    }
    writer.finish().expect("an archive").into_inner()
}

fn replaced(part: &str, from: &str, to: &str) -> Vec<u8> {
    let change =
        |name: &str, xml: String| if name == part { xml.replacen(from, to, 1) } else { xml };
    repacked(&book(|sheet| Ok(sheet)), change)
}

fn read(book: &[u8]) -> Result<Rows<Price>, Error> {
    prices(book, OPTIONS, "USD")
}

#[test]
fn cells_are_read_as_they_are_shown() {
    let cases: [(Edit, f64, _); _] = [
        (|sheet| Ok(sheet), 1.234, None),
        (|sheet| sheet.write(3, 1, "$2,50"), 2.5, None),
        (|sheet| sheet.write_with_format(3, 1, 2.125, &shown("[$$-409]#,##0.00")), 2.125, None),
        (
            |sheet| sheet.write(3, 1, Formula::new("0.1+0.2").set_result("0.30000000000000004")),
            0.3,
            None,
        ),
        (
            |sheet| sheet.write_with_format(3, 2, MARCH_4, &shown("dd/mm/yyyy")),
            1.234,
            utc("2026-03-05T00:00"),
        ),
        (
            |sheet| sheet.write_with_format(3, 2, MARCH_4, &shown("d/m/yy h:mm")),
            1.234,
            utc("2026-03-04T00:00"),
        ),
        (
            |sheet| sheet.write_with_format(3, 2, MARCH_4 + 1.0 / 3.0, &shown("d/m/yy")),
            1.234,
            utc("2026-03-04T08:00"),
        ),
        (|sheet| sheet.write_blank(1_048_575, 16_383, &shown("0.0")), 1.234, None),
        (|sheet| sheet.write(3, 16_383, "a remark"), 1.234, None),
    ];
    for (edit, amount, to) in cases {
        let rows = read(&book(edit)).unwrap().rows;
        let found = Vec::from_iter(rows.iter().map(|(row, price)| (*row, price.rate, price.to)));
        assert_eq!(found, [(4, Rate::PerGpuHour(amount), to)]);
    }
}

#[test]
fn a_duration_cell_is_a_length_of_time() {
    for code in ["[h]:mm:ss", "h:mm:ss"] {
        let mut book = Workbook::new();
        let sheet = book.add_worksheet();
        sheet.write_row(0, 0, ["job_id", "team", "submit_s", "gpus", "duration"]).unwrap();
        sheet.write_row(1, 0, [7, 1, 0, 8]).unwrap();
        sheet.write_with_format(1, 4, 1.5, &shown(code)).unwrap();
        let trace = jobs(&book.save_to_buffer().unwrap(), OPTIONS, TeamFrom::Account).unwrap();
        let job = values(trace.jobs).remove(0);
        assert_eq!((&*job.id, job.duration_ms), ("7", 36 * 3_600_000), "{code}");
    }
}

#[test]
fn the_first_visible_worksheet_with_the_header_is_read() {
    let mut book = Workbook::new();
    for (name, title) in [("Cover", "notes"), ("Old", "price"), ("Now", "price"), ("Next", "price")]
    {
        let sheet = book.add_worksheet().set_name(name).unwrap().set_hidden(name == "Old");
        sheet.write_row(0, 0, ["model", title]).unwrap().write_row(1, 0, [name, "1"]).unwrap();
    }
    let prices = read(&book.save_to_buffer().unwrap()).unwrap();
    assert_eq!(prices.notes, ["Read the worksheet \"Now\", and not \"Cover\", \"Next\"."]);
    assert_eq!(values(prices)[0].model.as_deref(), Some("Now"));
}

#[test]
fn a_cell_that_would_be_misread_is_refused() {
    let cases: [(Edit, &str); _] = [
        (
            |sheet| sheet.write(3, 1, Formula::new("1/0").set_result("#DIV/0!")),
            "row 4, column price: \"#DIV/0!\" is a spreadsheet's error",
        ),
        (
            |sheet| sheet.write_with_format(3, 1, 2, &shown("0.00\\ [$€-407]")),
            "row 4, column price: \"2 €\" is in €",
        ),
        (
            |sheet| sheet.write_with_format(3, 1, MARCH_4, &shown("d-mmm")),
            "row 4, column price: \"2026-03-04\" is not an amount",
        ),
        (
            |sheet| sheet.merge_range(3, 0, 4, 0, "H100", &Format::new())?.write(4, 1, 2),
            "row 4, column model: is merged down to row 5",
        ),
        (|sheet| sheet.write(1_048_575, 16_383, "x"), "row 1048576, column price: is empty"),
    ];
    for (edit, expected) in cases {
        assert_refused(read(&book(edit)), expected);
    }
    let uncalculated = replaced(SHEET, "<v>1.234</v>", "<f>1+1</f><v></v>");
    assert_refused(read(&uncalculated), "row 4, column price: is a formula with no saved result");
}

#[test]
fn other_archives_are_named() {
    for (part, expected) in [
        ("mimetype", "the file is an OpenDocument file"),
        ("xl/workbook.bin", "the file is a binary workbook"),
        ("prices.csv", "the file is a zip archive with no workbook"),
    ] {
        let mut writer = ZipWriter::new(Cursor::new(Vec::new()));
        writer.start_file(part, SimpleFileOptions::default()).unwrap();
        assert_refused(read(&writer.finish().unwrap().into_inner()), expected);
    }
}

#[test]
fn a_workbook_that_expands_past_the_limit_is_refused() {
    let padded = replaced(SHEET, "<sheetData>", &format!("{}<sheetData>", " ".repeat(2 << 20)));
    let one_string_many_times =
        book(|sheet| sheet.write_column(4, 5, vec!["x".repeat(30_000); 40]));
    let font = format!("<font><name val=\"{}\"/></font>", "<".repeat(10_000));
    let styles = format!(
        "<fonts>{font}</fonts><cellXfs>{}</cellXfs><fonts",
        "<xf fontId=\"0\"/>".repeat(200)
    );
    let one_font_many_times = replaced("xl/styles.xml", "<fonts", &styles);
    for book in [&padded, &one_string_many_times, &one_font_many_times] {
        assert!(read(book).unwrap_err().too_large);
    }

    let mut archive = ZipArchive::new(Cursor::new(&padded)).unwrap();
    let size = (archive.by_name(SHEET).unwrap().size() as u32).to_le_bytes();
    let mut understated = padded.clone();
    for at in (0..padded.len()).filter(|&at| padded[at..].starts_with(&size)) {
        understated[at..at + 4].copy_from_slice(&100_u32.to_le_bytes());
    }
    assert_refused(read(&understated), "the workbook ");
}
