//! What is common to every kind of table, shown on teams and prices.

use gpuherd_sheet::{Limits, Options, Team, prices, teams};

use crate::{OPTIONS, assert_refused, values};

#[test]
fn a_file_as_people_save_it_gives_the_clean_result_and_the_editors_row() {
    let wide = |text: &str, unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect();
    let cases: [(Vec<u8>, u64); _] = [
        ("team,nodes,gpus\nzoë b,2,16".into(), 2),
        ("\u{feff}GPUs;note; Team ;NODES\r\n\r\n16.0;\"x;y\"; zoë b ;2\r\n;;;\r\n".into(), 3),
        ("sep=;\nteam;nodes;gpus\nzoë b;2;16,0".into(), 3),
        ("sep=:\nteam:nodes:gpus\nzoë\u{a0}b:2:16".into(), 3),
        ("Teams, as of May\n\nTeam name\tHosts\tGPU count\n\n\nzoë b\t2\t16\n".into(), 6),
        ("team|nodes|gpus\rzoë b|2|16\r\u{1a}".into(), 2),
        ("\"a\nnote\",team,nodes,gpus\n, \"zoë b\",=\"2\",16,,\n".into(), 3),
        ("team,nodes,gpus\nteam,nodes,gpus\nzoë b,2,16".into(), 3),
        ("name,team,nodes,gpus\nother,zoë b,2,16".into(), 2),
        (b"team,nodes,gpus\nzo\xeb b,2,16".into(), 2),
        (wide("\u{feff}team\tnodes\tgpus\r\nzoë b\t2\t16", u16::to_le_bytes), 2),
        (wide("\u{feff}team,nodes,gpus\nzoë b,2,16", u16::to_be_bytes), 2),
        (wide("team,nodes,gpus\nzoë b,2,16", u16::to_le_bytes), 2),
    ];
    for (file, row) in cases {
        let rows = teams(&file, OPTIONS).map(|teams| teams.rows);
        let team = Team { name: "zoë b".into(), nodes: 2, gpus: 16 };
        assert_eq!(rows, Ok(vec![(row, team)]), "{}", file.escape_ascii());
    }
}

#[test]
fn a_file_that_would_be_misread_is_refused() {
    let cases: [(&[u8], &str); _] = [
        (b"", "row 1: the file is empty; begin it with team,nodes,gpus"),
        (b"a,1,8", "row 1: the file has no header"),
        (b"team,nodes,gpus\n", "row 2: there are no teams"),
        (b"Title\nteam,gpus\na,8", "row 2, column nodes: is not in the header"),
        (b"team,nodes,gpus,GPUs\na,1,8,8", "row 1, column GPUs: is in the header twice"),
        (b"team,nodes,gpus\n\"a\nb\",1,8\n\nc,1,8,7", "row 5: has 4 fields, and the header 3"),
        (b"team,nodes,gpus,note\na,1,8,\"x\nb,1,8,y\n", "row 2: has a quote that is never closed"),
        (b"team,nodes,gpus\n#REF!,1,8", "row 2, column team: \"#REF!\" is a spreadsheet's error"),
        (b"team,nodes,gpus\na\0,1,8", "row 2: is not text"),
        (b"\xef\xbb\xbfteam,nodes,gpus\n\n\xff,1,8", "row 3: is not text"),
        (b"\x1f\x8b\x08", "the file is compressed with gzip"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1", "the file is an old .xls workbook, or is encrypted"),
        (b"PK\x03\x04", "the workbook cannot be read"),
    ];
    for (file, expected) in cases {
        assert_refused(teams(file, OPTIONS), expected);
    }
}

#[test]
fn notes_say_what_was_left_out() {
    let file = b"Caf\xe9\nteam,nodes,gpus,Owner,\na,1,8,x,y\nteam,nodes,gpus,Owner,\n";
    let expected = [
        "Read the file as Windows-1252, since it is not UTF-8.",
        "Skipped the text above the header in row 2: \"Café\".",
        "Ignored 2 columns: \"Owner\", E (no title).",
        "Skipped 1 repeat of the header.",
    ];
    assert_eq!(teams(file, OPTIONS).unwrap().notes, expected);
    let notes = teams("team,nodes,gpus\nzoe\u{308},1,8".as_bytes(), OPTIONS).unwrap().notes;
    assert!(notes[0].starts_with("Row 2 stores an accent apart"), "{notes:?}");
}

#[test]
fn a_limit_admits_a_file_of_exactly_its_size() {
    let file = b"team,nodes,gpus\na,1,8\n\nb,1,8\n";
    for (bytes, rows, too_large) in
        [(file.len(), 2, None), (file.len() - 1, 2, Some(true)), (file.len(), 1, Some(true))]
    {
        let options = Options { limits: Limits { bytes, rows, ..OPTIONS.limits }, ..OPTIONS };
        assert_eq!(teams(file, options).err().map(|error| error.too_large), too_large);
    }
}

#[test]
fn text_that_an_export_guarded_reads_back_as_it_was() {
    for (saved, name) in
        [("'=1+1", "=1+1"), ("' @SUM(A1)", " @SUM(A1)"), ("a;'-1", "a;-1"), ("'tis", "'tis")]
    {
        let teams = teams(format!("team,nodes,gpus\n{saved},1,8").as_bytes(), OPTIONS);
        assert_eq!(values(teams.unwrap())[0].name, name);
    }
}

#[test]
fn any_mix_of_habits_gives_the_clean_result() {
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (delimiter, ending) =
            (rng.choice([",", ";", "\t"]).unwrap(), rng.choice(["\n", "\r\n", "\r"]).unwrap());
        let (mark, is_day_first) = (rng.choice([".", ","]).unwrap(), rng.bool());
        let mut clean = String::from("model,per_gpu_hour,from\n");
        let mut rows = vec![["MODEL", "Price (EUR)", "Valid from", "Remarks"].map(String::from)];
        for index in 0..rng.usize(1..6) {
            // The first row settles the decimal mark and the order of dates for the rest.
            let (digits, day) = if index == 0 { (2, 13) } else { (3, rng.u32(1..29)) };
            let (price, month) = (format!("{:.digits$}", rng.f64() * 20.0), rng.u32(1..13));
            clean += &format!("M{index},{price},2026-{month:02}-{day:02}\n");
            let (first, second) = if is_day_first { (day, month) } else { (month, day) };
            let price = price.replace('.', mark) + rng.choice(["", " €", " EUR"]).unwrap();
            rows.push([
                format!("M{index}"),
                price,
                format!("{first}/{second}/2026"),
                "a,b;c".into(),
            ]);
        }
        let mut order = [0, 1, 2, 3];
        rng.shuffle(&mut order);
        let mut saved = String::from(if rng.bool() { "Price\n" } else { "" });
        for row in rows {
            saved += &order.map(|at| format!("\"{}\"", row[at])).join(delimiter);
            saved += &ending.repeat(rng.usize(1..3));
        }
        let read = |file: &str| prices(file.as_bytes(), OPTIONS, "EUR").map(values);
        assert_eq!(read(&saved), Ok(read(&clean).unwrap()), "seed {seed}");
    }
}
