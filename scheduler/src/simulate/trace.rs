//! Reads the two CSV files, as spreadsheets and scripts write them.

use std::borrow::Cow;

use csv::{ReaderBuilder, StringRecord, Trim};
use rustc_hash::FxHashMap;

use crate::Millis;
use crate::site::TeamIndex;

/// A hundred years, so that Unix times will do.
const MOST_SECONDS: f64 = 100.0 * 365.0 * 86_400.0;
const MOST_HOSTS: u32 = 100_000;
const MOST_TEAMS: usize = 1_000;

#[derive(Clone, Debug)]
pub struct Trace {
    pub gpus_per_host: u32,
    pub teams: Vec<TraceTeam>,
    /// In order of submission.
    pub jobs: Vec<TraceJob>,
}

#[derive(Clone, Debug)]
pub struct TraceTeam {
    pub name: String,
    pub hosts: u32,
}

#[derive(Clone, Debug)]
pub struct TraceJob {
    pub id: String,
    pub line: u64,
    pub team: TeamIndex,
    pub submitted: Millis,
    pub duration: Millis,
    pub gpus: u32,
}

#[derive(Debug, thiserror::Error)]
#[error("line {line}{}: {problem}", column.map(|name| format!(", column {name}")).unwrap_or_default())]
pub struct TraceError {
    pub line: u64,
    pub column: Option<&'static str>,
    pub problem: String,
}

#[derive(Clone, Copy)]
struct Field<'a> {
    line: u64,
    column: &'static str,
    text: &'a str,
    /// Spreadsheets write semicolons where the decimal mark is a comma, and group digits with points.
    may_group_by_points: bool,
}

impl Trace {
    /// With no jobs yet.
    pub fn of_teams(csv: &[u8], gpus_per_host: u32) -> Result<Self, TraceError> {
        let (mut teams, mut all_hosts) = (Vec::<TraceTeam>::new(), 0);
        each_row(csv, ["team", "nodes", "gpus"], |[name, nodes, gpus]| {
            if teams.len() == MOST_TEAMS {
                return Err(name.error(format!("is one too many; give at most {MOST_TEAMS} teams")));
            }
            if teams.iter().any(|team| team.name == name.text) {
                return Err(name.error("is listed twice; give each team one row"));
            }
            let hosts = nodes.whole(0, MOST_HOSTS - all_hosts)?;
            if gpus.whole(0, u32::MAX)? != hosts * gpus_per_host {
                return Err(gpus.error(format!(
                    "is not {hosts} nodes of {gpus_per_host} GPUs; correct it, or pass --gpus-per-host"
                )));
            }
            let mut words = name.text.split(|letter: char| !letter.is_alphabetic());
            let is_sum = |word: &str| matches!(&*word.to_lowercase(), "total" | "totals" | "sum");
            if hosts == all_hosts && words.any(is_sum) {
                return Err(name.error("is the sum of the rows above, and no team; delete it"));
            }
            all_hosts += hosts;
            teams.push(TraceTeam { name: name.filled()?, hosts });
            Ok(())
        })?;
        match all_hosts {
            0 => Err(TraceError {
                line: 2,
                column: Some("nodes"),
                problem: "no team has any".into(),
            }),
            _ => Ok(Self { gpus_per_host, teams, jobs: Vec::new() }),
        }
    }

    pub fn with_jobs(self, csv: &[u8]) -> Result<Self, TraceError> {
        let teams = FxHashMap::from_iter(self.teams.iter().map(|team| &*team.name).zip(0..));
        let (mut jobs, mut lines) = (Vec::new(), FxHashMap::default());
        let columns = ["job_id", "team", "submit_s", "duration_s", "gpus"];
        each_row(csv, columns, |[id, team, submit, duration, gpus]| {
            if let Some(first) = lines.insert(id.filled()?, id.line) {
                return Err(id.error(format!("is on line {first} too; give each job its own id")));
            }
            jobs.push(TraceJob {
                id: id.filled()?,
                line: id.line,
                team: *teams
                    .get(team.text)
                    .ok_or_else(|| team.error("is not in the teams file"))?,
                submitted: submit.seconds()?,
                duration: duration.seconds()?,
                gpus: gpus.whole(1, self.gpus())?,
            });
            Ok(())
        })?;
        if jobs.is_empty() {
            return Err(TraceError { line: 2, column: None, problem: "there are no jobs".into() });
        }
        jobs.sort_by_key(|job| job.submitted);
        Ok(Self { jobs, ..self })
    }

    pub fn gpus(&self) -> u32 {
        self.teams.iter().map(|team| team.hosts * self.gpus_per_host).sum()
    }
}

impl Field<'_> {
    fn error(self, problem: impl std::fmt::Display) -> TraceError {
        let shown = &self.text[..self.text.floor_char_boundary(60)];
        let problem = format!("{shown:?} {problem}");
        TraceError { line: self.line, column: Some(self.column), problem }
    }

    fn filled(self) -> Result<String, TraceError> {
        if self.text.is_empty() { Err(self.error("is empty")) } else { Ok(self.text.to_owned()) }
    }

    fn number(self) -> Result<Option<f64>, TraceError> {
        match self.text.split_once('.').map(|(before, after)| (before.len(), after.len())) {
            Some((1..=3, 3)) if self.may_group_by_points && !self.text.starts_with('0') => {
                Err(self.error("may be thousands or a fraction; save it without digit grouping"))
            }
            _ => Ok(self.text.parse().ok()),
        }
    }

    fn whole(self, least: u32, most: u32) -> Result<u32, TraceError> {
        let number = self.number()?.filter(|number| number.fract() == 0.0);
        let number = number.filter(|number| (f64::from(least)..=f64::from(most)).contains(number));
        let number = number.map(|number| number as u32);
        number.ok_or_else(|| self.error(format!("is not a whole number from {least} to {most}")))
    }

    fn seconds(self) -> Result<Millis, TraceError> {
        let seconds = self.number()?.filter(|s| (0.0..=MOST_SECONDS).contains(s));
        let time = seconds.map(|seconds| (seconds * 1e3).round() as Millis);
        time.ok_or_else(|| {
            self.error(format!("is not a number of seconds from 0 to {MOST_SECONDS}"))
        })
    }
}

/// The columns may come in any order and case, among others, and with any usual delimiter.
fn each_row<const N: usize>(
    bytes: &[u8],
    columns: [&'static str; N],
    mut read: impl FnMut([Field; N]) -> Result<(), TraceError>,
) -> Result<(), TraceError> {
    let text = decode(bytes)?;
    let first_line = text.lines().find(|line| !line.trim().is_empty()).unwrap_or_default();
    let count = |&delimiter: &u8| first_line.bytes().filter(|&byte| byte == delimiter).count();
    let delimiter = b"|\t;,".iter().copied().max_by_key(count).unwrap_or(b',');
    let mut reader = ReaderBuilder::new();
    reader.delimiter(delimiter).has_headers(false).flexible(true).trim(Trim::All);
    let (mut reader, mut row) = (reader.from_reader(text.as_bytes()), StringRecord::new());
    let unreadable = |line, problem: String| TraceError { line, column: None, problem };
    let (mut header, mut line, mut counted) = (None, 1, 0);
    while reader.read_record(&mut row).map_err(|error| unreadable(line, error.to_string()))? {
        // The reader's own count is off after blank lines.
        let start = row.position().map_or(counted, |position| position.byte() as usize);
        let start = start + text[start..].bytes().take_while(|&byte| byte == b'\n').count();
        line += text[counted..start].matches('\n').count() as u64;
        counted = start;
        if row.iter().all(str::is_empty) {
            continue;
        }
        let Some((places, width)) = header else {
            header = Some((find_columns(&row, line, columns)?, row.len()));
            continue;
        };
        if row.iter().skip(width).any(|text| !text.is_empty()) {
            return Err(unreadable(
                line,
                format!("has {} fields, and the header {width}", row.len()),
            ));
        }
        let field = |at: usize| Field {
            line,
            column: columns[at],
            text: row.get(places[at]).unwrap_or(""),
            may_group_by_points: delimiter == b';',
        };
        read(std::array::from_fn(field))?;
    }
    let empty = || unreadable(1, format!("the file is empty; begin it with {}", columns.join(",")));
    header.map(drop).ok_or_else(empty)
}

fn find_columns<const N: usize>(
    header: &StringRecord,
    line: u64,
    columns: [&'static str; N],
) -> Result<[usize; N], TraceError> {
    let mut places = [0; N];
    for (place, column) in places.iter_mut().zip(columns) {
        let mut found = (0..header.len()).filter(|&at| header[at].eq_ignore_ascii_case(column));
        let problem = match (found.next(), found.next()) {
            (Some(only), None) => {
                *place = only;
                continue;
            }
            (Some(_), Some(_)) => "is in the header twice".into(),
            (None, _) => format!("is not in the header, which needs {}", columns.join(",")),
        };
        return Err(TraceError { line, column: Some(column), problem });
    }
    Ok(places)
}

/// UTF-8, or UTF-16 with its mark, with every kind of line ending made one.
fn decode(bytes: &[u8]) -> Result<String, TraceError> {
    let wide = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        Cow::Owned(String::from_utf16_lossy(&Vec::from_iter(
            rest.as_chunks().0.iter().copied().map(unit),
        )))
    };
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => wide(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => wide(rest, u16::from_be_bytes),
        _ => Cow::Borrowed(str::from_utf8(bytes).map_err(|error| TraceError {
            line: 1 + bytes[..error.valid_up_to()].iter().filter(|&&b| b == b'\n').count() as u64,
            column: None,
            problem: "is not UTF-8 text; save the file as CSV in UTF-8, uncompressed".into(),
        })?),
    };
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEADER: &str = "job_id,team,submit_s,duration_s,gpus\n";

    fn read(jobs: &str) -> Result<Trace, TraceError> {
        Trace::of_teams(b"team,nodes,gpus\na,2,16\n", 8)?.with_jobs(jobs.as_bytes())
    }

    #[test]
    fn a_spreadsheets_habits_are_read() {
        let jobs = "\u{feff}GPUs;note;team;job_id;submit_s;duration_s\r\n\r\n4.0;\"x;y\"; a ;j;9;1.5\r\n;;;;;\r\n";
        let job = &read(jobs).unwrap().jobs[0];
        assert_eq!(
            (&*job.id, job.line, job.submitted, job.duration, job.gpus),
            ("j", 3, 9_000, 1_500, 4)
        );
    }

    #[test]
    fn what_would_be_misread_is_refused() {
        let grouped = format!("{HEADER}1,a,0,3.600,1");
        assert_eq!(read(&grouped).unwrap().jobs[0].duration, 3_600);
        let error = read(&grouped.replace(',', ";")).unwrap_err().to_string();
        assert!(error.starts_with("line 2, column duration_s: \"3.600\" may be"), "{error}");
        let error = Trace::of_teams(b"team,nodes,gpus\na,1,8\nb,2,16\nGrand Total,3,24", 8);
        assert!(error.unwrap_err().to_string().starts_with("line 4, column team"));
    }

    #[test]
    fn a_bad_row_is_named_by_line_and_column() {
        for (row, expected) in [
            ("1,a,0,5,1", "line 4, column job_id: \"1\" is on line 2 too"),
            ("2,b,0,5,1", "line 4, column team: \"b\" is not in the teams file"),
            ("2,a,NaN,5,1", "line 4, column submit_s"),
            ("2,a,0,-5,1", "line 4, column duration_s"),
            ("2,a,0,5,17", "line 4, column gpus: \"17\" is not a whole number from 1 to 16"),
            ("2,a,0,5", "line 4, column gpus"),
            ("2,a,0,5,1,7", "line 4: has 6 fields"),
        ] {
            let error = read(&format!("{HEADER}1,a,0,5,1\n\n{row}\n")).unwrap_err().to_string();
            assert!(error.starts_with(expected), "{error}");
        }
        assert!(
            read("job_id,team\n").unwrap_err().to_string().starts_with("line 1, column submit_s")
        );
        let error = Trace::of_teams(b"team,nodes,gpus\na,2,8\n", 8).unwrap_err().to_string();
        assert!(error.starts_with("line 2, column gpus") && error.contains("--gpus-per-host"));
    }
}
