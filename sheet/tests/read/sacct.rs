use gpuherd_sheet::{Error, Options, SACCT_COMMAND, TeamFrom, Trace, jobs};

use crate::{OPTIONS, assert_refused};

pub const OUTPUT: &str = "\
JobID|JobName|Account|User|Partition|Submit|Eligible|Start|End|Elapsed|State|AllocTRES
10|train|vision|ana|big|2026-03-04T00:00:00|2026-03-04T00:01:00|2026-03-04T00:02:00|2026-03-05T02:05:04|1-02:03:04|COMPLETED|cpu=8,gres/gpu:a100=4,gres/gpu=4,node=1
10.batch|batch|vision|||2026-03-04T00:02:00|2026-03-04T00:02:00|2026-03-04T00:02:00|2026-03-05T02:05:04|1-02:03:04|COMPLETED|cpu=8,gres/gpu=4,node=1
11_3|sweep|speech|bo|small|2026-03-04T00:00:00|Unknown|2026-03-04T00:00:30|2026-03-04T00:01:30|01:00|REQUEUED|cpu=1,gres/gpu=1
11_3|sweep|speech|bo|small|2026-03-04T00:02:00|2026-03-04T00:02:00|2026-03-04T00:02:00|2026-03-04T00:04:00|00:02:00|CANCELLED by 7|cpu=1,gres/gpu=1
11_[4-9]|sweep|speech|bo|small|2026-03-04T00:00:00|Unknown|Unknown|Unknown|00:00:00|PENDING|
12+0|mixed|vision|ana|big|2026-03-04T00:00:00|2026-03-04T00:00:00|2026-03-04T00:00:30|2026-03-04T00:00:40|00:00:10|FAILED|cpu=1,gres/gpu=2
12+1|mixed|vision|ana|cpu|2026-03-04T00:00:00|2026-03-04T00:00:00|2026-03-04T00:00:30|2026-03-04T00:00:40|00:00:10|FAILED|cpu=1
13|late|vision|ana|big|2026-03-04T00:00:00|2026-03-04T00:00:00|None|2026-03-04T00:00:09|00:00:00|CANCELLED by 7|
14|long|vision|ana|big|2026-03-04T00:00:00|2026-03-04T00:00:00|2026-03-04T00:00:00|Unknown|09:00:00|RUNNING|cpu=1,gres/gpu=8
";

fn read(file: &str) -> Result<Trace, Error> {
    jobs(file.as_bytes(), OPTIONS, TeamFrom::Account)
}

/// Each job's id, team, seconds from midnight to submission, seconds run, and GPUs.
fn brief(trace: &Trace) -> Vec<String> {
    let jobs = trace.jobs.rows.iter().map(|(_, job)| {
        let (submitted, duration) = (job.submitted_ms / 1_000 % 86_400, job.duration_ms / 1_000);
        format!("{} {} {submitted} {duration} {}", job.id, job.team, job.gpus)
    });
    jobs.collect()
}

pub fn padded(width: usize) -> String {
    let pad = |field: &str| match field.len() > width {
        true => format!("{}+ ", &field[..width - 1]),
        false => format!("{field:>width$} "),
    };
    let mut lines =
        Vec::from_iter(OUTPUT.lines().map(|line| String::from_iter(line.split('|').map(pad))));
    lines.insert(1, pad(&"-".repeat(width)).repeat(12));
    lines.join("\n")
}

#[test]
fn finished_jobs_with_gpus_are_kept_and_the_rest_counted() {
    let trace = read(OUTPUT).unwrap();
    let expected = [
        "10 vision 60 93784 4",
        "11_3 speech 0 60 1",
        "11_3.run2 speech 120 120 1",
        "12+0 vision 0 10 2",
    ];
    assert_eq!(brief(&trace), expected);
    assert_eq!((trace.dated, trace.observed_mean_wait_seconds), (true, Some(30.0)));
    let notes = trace.jobs.notes.join(" ");
    for count in [
        "1 job step",
        "2 jobs that never",
        "1 job that had not",
        "1 job with no GPU",
        "1 later run",
        "1 component",
    ] {
        assert!(notes.contains(count), "{count}: {notes}");
    }
    for (team_from, team) in [(TeamFrom::User, "ana"), (TeamFrom::Partition, "big")] {
        assert_eq!(jobs(OUTPUT.as_bytes(), OPTIONS, team_from).unwrap().jobs.rows[0].1.team, team);
    }
}

#[test]
fn every_form_of_the_output_gives_the_same_jobs() {
    let quoted = OUTPUT.lines().map(|line| format!("\"{}\"\n", line.replace('|', "\",\"")));
    let name_last = OUTPUT.replace("JobName", "Layout").replace('\n', "|x | y\nz\n\n");
    for file in [
        OUTPUT.replace('\n', "|\n"),
        OUTPUT.replace('|', "|#"),
        OUTPUT.replace('|', ","),
        OUTPUT.replace('|', ";"),
        OUTPUT.replace("train", "\"a || b"),
        OUTPUT.replace("train", "a ||\n\n b | c\n"),
        OUTPUT.replace("Elapsed", "Timelimit"),
        format!("$ sacct -P -o JobID,Account\n{OUTPUT}{OUTPUT}"),
        name_last.replacen("x | y\nz", "SubmitLine", 1),
        quoted.collect(),
        padded(50),
    ] {
        let found = read(&file).map(|trace| brief(&trace));
        assert_eq!(found, Ok(brief(&read(OUTPUT).unwrap())), "{file}");
    }
}

#[test]
fn the_command_that_errors_give_prints_what_is_needed() {
    let (_, columns) = SACCT_COMMAND.split_once("--format=").unwrap();
    let row = "7|vision|ana|big|1772582400|1772582405|1772582410|1772582470|60|TIMEOUT|gres/gpu=8";
    let trace = read(&format!("{}\n{row}", columns.replace(',', "|"))).unwrap();
    assert_eq!(brief(&trace), ["7 vision 5 60 8"]);
}

#[test]
fn gpus_are_counted_once() {
    for (columns, cells, gpus) in [
        ("AllocTRES", "gres/gpu:a100=2,gres/gpu:a40=1", 3),
        ("AllocTRES", "gres/gpumem=80G,gres/gpuutil=90,gres/gpu=2", 2),
        ("AllocTRES|ReqTRES", "gres/gpu=8|gres/gpu=1", 8),
        ("ReqTRES", "cpu=1,gres/gpu=1", 1),
        ("AllocTRES|AllocGRES", "cpu=1|gpu:v100:2(IDX:0,3),mic:1", 2),
        ("AllocGRES", "7696487:4", 4),
    ] {
        let file = format!(
            "JobID|Account|Submit|ElapsedRaw|State|{columns}\n1|a|1772582400|5|FAILED|{cells}"
        );
        assert_eq!(read(&file).unwrap().jobs.rows[0].1.gpus, gpus, "{cells}");
    }
}

#[test]
fn the_hour_that_comes_twice_does_not_refuse_a_log() {
    let options = Options { zone: chrono_tz::Europe::Berlin, ..OPTIONS };
    let file = b"JobID|Account|Submit|Elapsed|State|AllocTRES\n1|a|2026-10-25T02:00:07|00:00:05|FAILED|gres/gpu=1";
    let trace = jobs(file, options, TeamFrom::Account).unwrap();
    assert_eq!(brief(&trace), ["1 a 7 5 1"]);
    assert!(trace.jobs.notes[1].starts_with("Placed 1 job in the first"));
}

#[test]
fn output_that_cannot_be_used_is_answered_with_the_command() {
    let between_texts = "JobID|JobName|Account|Comment|Submit|Elapsed|State|AllocTRES\n\
        1|a|b|c|d|1772582400|00:00:05|FAILED|gres/gpu=1";
    for (file, expected) in [
        (&*padded(20), "row 3, column AllocTRES: \"cpu=8,gres/gpu:a100+\" is cut off"),
        (
            "JobID|JobName|Partition|Account|AllocCPUS|State|ExitCode\n",
            "row 1, column AllocTRES: is not in",
        ),
        (OUTPUT.split_once('\n').unwrap().1, "row 1: the file has no header"),
        (&OUTPUT.replace("gres/gpu", "gres/fpga"), "there are no finished jobs with GPUs"),
        (&OUTPUT.replace("train|", ""), "row 2: has 11 fields, and the header 12"),
        (&OUTPUT[..OUTPUT.len() - 40], "row 10: has 9 fields"),
        (between_texts, "row 2: has 9 fields"),
    ] {
        assert_refused(read(file), expected);
        assert!(read(file).unwrap_err().problem.ends_with(SACCT_COMMAND));
    }
}
