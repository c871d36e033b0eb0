use gpuherd_protocol::sharing::Resource::{self, *};
use gpuherd_sheet::{Limits, ncu};

const LIMITS: Limits = Limits { bytes: 1 << 20, expanded_bytes: 0, rows: 5 };

/// The second kernel takes three times as long as the first.
const RAW: &str = r#"loss "0.3
==PROF== Connected to process 7
"ID","Kernel Name","device__attribute_display_name","gpu__time_duration.sum","gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed","sm__warps_active.avg.pct_of_peak_sustained_active","sm__maximum_warps_per_active_cycle_pct","lts__throughput.avg.pct_of_peak_sustained_elapsed"
"","","","ns","%","%","%","%"
"0","copy<float, 4>","NVIDIA L4","1,000","80.00","20.00","25.00","12.00"
"1","gemm","NVIDIA L4","3,000","40.00","40.00","100.00","n/a"
"#;

const DETAILS: &str = r#""ID","Kernel Name","Section Name","Metric Name","Metric Unit","Metric Value","Rule Name","Rule Type"
"0","copy","GPU Speed Of Light Throughput","Memory Throughput","%","99"
"0","copy","GPU Speed Of Light Throughput","DRAM Throughput","%","80.00"
"0","copy","GPU Speed Of Light Throughput","Duration","us","500"
"0","copy","SpeedOfLight","","","","SOLBottleneck","OPT"
"0","copy","Memory Workload Analysis","DRAM Throughput","Gbyte/s","240"
"GPU ID","GPU Name","CPU Affinity"
"0","NVIDIA L4","0-15"
"0","copy","Occupancy","Achieved Occupancy","%","80"
"1","gemm","GPU Speed Of Light Throughput","DRAM Throughput","%","40.00"
"1","gemm","GPU Speed Of Light Throughput","Duration","ms","1.50"
"1","gemm","Occupancy","Achieved Occupancy","%","40"
"#;

fn percents(text: &str) -> Vec<(Resource, f64)> {
    ncu(text.as_bytes(), LIMITS).unwrap().percents.into_iter().collect()
}

#[track_caller]
fn refusal(text: &str) -> String {
    ncu(text.as_bytes(), LIMITS).unwrap_err().to_string()
}

#[test]
fn both_pages_are_weighted_by_kernel_time() {
    let german = RAW.replace(".00\"", ",00\"").replace(",000", ".000");
    for text in [RAW, DETAILS, &german, &RAW.replace("\",\"", "\";\"").replace('\n', "\r\n")] {
        assert_eq!(percents(text), [(BlockScheduler, 50.0), (MemoryBandwidth, 50.0)], "{text}");
    }
}

/// With its columns moved so many places to the left, and its rows padded as a spreadsheet does.
fn rotated(text: &str, places: usize) -> String {
    let rotate = |line: &str| {
        let Some(inside) = line.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) else {
            return format!("{line}\n");
        };
        let mut cells = Vec::from_iter(inside.split("\",\""));
        cells.resize(8, "");
        cells.rotate_left(places);
        format!("\"{}\"\n", cells.join("\",\""))
    };
    text.lines().map(rotate).collect()
}

#[test]
fn columns_may_come_in_any_order() {
    for text in [RAW, DETAILS] {
        for places in 0..8 {
            let moved = rotated(text, places);
            assert_eq!(percents(&moved), percents(text), "{moved}");
        }
    }
    let two_orders = rotated(DETAILS, 1) + &rotated(DETAILS, 2);
    assert!(refusal(&two_orders).contains("begins a second export"));
}

#[test]
fn what_is_missing_is_named_and_is_not_zero() {
    let loads = ncu(RAW.as_bytes(), LIMITS).unwrap();
    assert_eq!(
        (loads.model.as_deref(), loads.launches, loads.notes.len()),
        (Some("NVIDIA L4"), 2, 7)
    );
    assert!(loads.notes.contains(&"Not measured: L2 cache, which needs lts__throughput.avg.pct_of_peak_sustained_elapsed.".into()));
}

#[test]
fn a_bad_export_is_refused_by_its_cause() {
    let without_last_line = &DETAILS[..=DETAILS.trim_end().rfind('\n').unwrap()];
    let launches =
        RAW.to_owned() + &RAW.lines().last().map(|line| format!("{line}\n")).unwrap().repeat(4);
    for (text, expected) in [
        ("team,gpus\na,1", "not from Nsight Compute"),
        ("", "not from Nsight Compute"),
        ("NVR\0\0\0", "is not text"),
        ("==ERROR== ERR_NVGPUCTRPERM - no permission", "ERR_NVGPUCTRPERM"),
        (&RAW[..RAW.len() - 4], "row 6: the export is cut off"),
        (&RAW[..RAW.len() - 7], "row 6: the export is cut off"),
        (without_last_line, "row 11: the export is cut off"),
        (
            &RAW.replace("\"ns\"", "\"cycle\""),
            "column gpu__time_duration.sum: has the unknown unit \"cycle\"",
        ),
        (&DETAILS.replace("\"ms\"", "\"\""), "row 11, column Duration: has the unknown unit"),
        (
            &RAW.replace("80.00", "800.00"),
            "row 5, column gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed: is 800",
        ),
        (&RAW.replace("3,000", "-3"), "is -3, which is out of range"),
        (&RAW.replace("80.00", "much"), "\"much\" is not one clear number"),
        (&RAW.replace("gpu__time", "other"), "add gpu__time_duration.sum"),
        (&RAW.replace("pct", "sum").replace(",000", "000"), "no metric of any shared resource"),
        (&RAW.replacen("L4", "T4", 1), "export one model's launches"),
        (&launches, "over 5 launches"),
    ] {
        assert!(refusal(text).contains(expected), "{expected}: {}", refusal(text));
    }
}

#[test]
fn an_export_that_is_cut_inside_a_figure_is_never_misread() {
    for text in [RAW, DETAILS] {
        for end in
            (0..text.len()).filter(|&end| text[end..].starts_with(|own: char| own.is_ascii_digit()))
        {
            assert!(ncu(&text.as_bytes()[..end], LIMITS).is_err(), "{}", &text[..end]);
        }
    }
}
