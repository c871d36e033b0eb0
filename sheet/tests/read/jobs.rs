use gpuherd_sheet::{Error, Job, TeamFrom, Trace, jobs};

use crate::{OPTIONS, assert_refused, values};

const MARCH_4_MS: i64 = 1_772_582_400_000;

fn read(file: &str) -> Result<Trace, Error> {
    jobs(file.as_bytes(), OPTIONS, TeamFrom::default())
}

#[test]
fn times_are_seconds_or_dates() {
    for (columns, cells, submitted_ms, duration_ms, dated, wait) in [
        ("submit_s,duration_s", "9,3.600", 9_000, 3_600, false, None),
        ("submit_s,duration_s", "1772582400,0", MARCH_4_MS, 0, false, None),
        ("submit,duration", "1772582400,1-00:00:01", MARCH_4_MS, 86_401_000, true, None),
        ("submit,start,end", "5,7,10", 5_000, 3_000, false, Some(2.0)),
        ("Submitted,Duration", "2026-03-04,1:30:00", MARCH_4_MS, 5_400_000, true, None),
        (
            "submit,start,end",
            "2026-03-04 00:00,2026-03-04 00:01,2026-03-04T00:01:02.5Z",
            MARCH_4_MS,
            2_500,
            true,
            Some(60.0),
        ),
    ] {
        let trace = read(&format!("job_id,team,{columns},gpus\nj,a,{cells},4")).unwrap();
        assert_eq!((trace.dated, trace.observed_mean_wait_seconds), (dated, wait), "{cells}");
        let job = Job { id: "j".into(), team: "a".into(), submitted_ms, duration_ms, gpus: 4 };
        assert_eq!(values(trace.jobs), [job], "{cells}");
    }
}

#[test]
fn a_bad_job_is_named_by_row_and_column() {
    for (row, expected) in [
        ("1,a,0,5,1", "row 4, column job_id: \"1\" is in row 2 too"),
        ("2,,0,5,1", "row 4, column team: is empty"),
        ("Total,,,5,1", "row 4, column job_id: \"Total\" sums up"),
        ("2,a,NaN,5,1", "row 4, column submit_s: \"NaN\" is not a number of seconds"),
        ("2,a,2026-03-04,5,1", "row 4, column submit_s: \"2026-03-04\" is not a number of seconds"),
        ("2,a,0,-5,1", "row 4, column duration_s"),
        ("2,a,0,1:30,1", "row 4, column duration_s: \"1:30\" may be hours and minutes"),
        ("2,a,0,,1", "row 4, column duration_s: is empty"),
        ("2,a,0,5,0", "row 4, column gpus: \"0\" is not a whole number from 1 to"),
        ("2,a,0,5", "row 4, column gpus: is empty"),
        ("2,a,0,5,1,7", "row 4: has 6 fields"),
    ] {
        let file = format!("job_id,team,submit_s,duration_s,gpus\n1,a,0,5,1\n\n{row}\n");
        assert_refused(read(&file), expected);
    }
    for (times, expected) in [
        ("5,4,9", "row 2, column start: \"4\" is before"),
        ("5,6,5", "row 2, column end: \"5\" is before"),
        ("5,6,", "row 2, column end: is empty"),
        ("46085.4,46085.5,46086", "row 2, column submit: \"46085.4\" may be seconds or"),
    ] {
        assert_refused(read(&format!("id,team,submit,start,end,gpus\n1,a,{times},1")), expected);
    }
    assert_refused(read("job_id,team\n"), "row 1, column submit_s: is not in the header");
}
