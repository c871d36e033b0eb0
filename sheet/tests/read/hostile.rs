//! Whatever the bytes, each reader gives sound values or an error that says something.

use fastrand::Rng;
use gpuherd_sheet::{Options, Rate, TeamFrom, host_tags, jobs, prices, quotas, team_rules, teams};

use crate::{OPTIONS, sacct, values, workbooks};

const PIECES: [&str; 24] = [
    "\"",
    "\n",
    "\r",
    ",",
    ";",
    "|",
    ".",
    ":",
    "-",
    "+",
    "(",
    "'",
    " ",
    "=",
    "€",
    "é",
    "\u{feff}",
    "0",
    "9999",
    "4294967296",
    "1e308",
    "T",
    "sep=",
    "31/12/9999",
];

fn mutated(rng: &mut Rng, sample: &[u8]) -> Vec<u8> {
    let mut file = sample.to_vec();
    for _ in 0..rng.usize(1..4) {
        let start = rng.usize(..=file.len());
        let end = file.len().min(start + rng.usize(..4));
        let byte = [rng.u8(..)];
        let piece =
            PIECES.get(rng.usize(..PIECES.len() + 2)).map_or(&byte[..], |text| text.as_bytes());
        file.splice(start..end, piece.iter().copied());
    }
    file
}

/// Whether any reader took the file.
fn check(file: &[u8], seed: u64) -> bool {
    let options = Options { zone: chrono_tz::America::Santiago, ..OPTIONS };
    let prices = prices(file, options, "EUR").map(|prices| {
        values(prices).iter().all(|price| match price.rate {
            Rate::PerGpuHour(amount)
            | Rate::Commitment { per_gpu_hour: amount, .. }
            | Rate::Owned { purchase_cost: amount, .. } => amount.is_finite() && amount >= 0.0,
        })
    });
    let jobs = jobs(file, options, TeamFrom::Account)
        .map(|trace| values(trace.jobs).iter().all(|job| job.gpus > 0 && job.duration_ms >= 0));
    let results = [
        prices,
        jobs,
        quotas(file, options).map(|quotas| !quotas.rows.is_empty()),
        teams(file, options).map(|teams| !teams.rows.is_empty()),
        team_rules(file, options).map(|rules| !rules.rows.is_empty()),
        host_tags(file, options).map(|hosts| !hosts.rows.is_empty()),
    ];
    for result in &results {
        let has_fix = |problem: &str| problem.contains("; ") || problem.contains(", and run");
        let is_sound = result.as_ref().map_or_else(|error| has_fix(&error.problem), |&sound| sound);
        assert!(is_sound, "seed {seed}: {result:?}");
    }
    results.iter().any(Result::is_ok)
}

#[test]
fn random_bytes_are_refused() {
    for seed in 0..200 {
        let mut rng = Rng::with_seed(seed);
        let mut file =
            rng.choice([&b""[..], b"PK\x03\x04", b"\xff\xfe", b"sep="]).unwrap().to_vec();
        file.extend((0..rng.usize(..200)).map(|_| rng.u8(1..)));
        assert!(!check(&file, seed), "seed {seed}");
    }
}

#[test]
fn mutated_text_is_read_or_refused() {
    let samples = [
        "sep=;\nmodel;Price (€);committed_gpus;from;to;tags\nA;1.234,5 €;8;13/04/2026;1 May 27 3:00 PM +02:00;a:b",
        "team,nodes,gpus,user,from,host\n\"a\",1,8,'=u,2026-09-06,h\nb,2,16,v,20260304,i\n",
        "id,team,submit,start,duration,gpus\n1,a,2026-03-04 10:00:00.5,2026-03-04T15:00Z,1-02:03:04,8",
        sacct::OUTPUT,
        &sacct::OUTPUT.replace('|', ","),
        &sacct::padded(50),
    ];
    for sample in samples {
        let is_taken =
            |&seed: &u64| check(&mutated(&mut Rng::with_seed(seed), sample.as_bytes()), seed);
        assert!((0..80).filter(is_taken).count() > 0, "{sample}");
    }
}

#[test]
fn mutated_workbooks_are_read_or_refused() {
    let book = workbooks::book(|sheet| Ok(sheet));
    let is_taken = |&seed: &u64| {
        let mut rng = Rng::with_seed(seed);
        let part = rng.choice(["sheet1.xml", "Strings.xml", "styles.xml", "workbook.xml"]).unwrap();
        let inside = workbooks::repacked(&book, |name, xml| match name.ends_with(part) {
            true => String::from_utf8_lossy(&mutated(&mut rng, xml.as_bytes())).into(),
            false => xml,
        });
        check(&mutated(&mut rng, &book), seed) | check(&inside, seed)
    };
    assert!((0..60).filter(is_taken).count() > 0);
}
