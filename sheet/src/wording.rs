//! Pieces of errors and notes.

/// Prints the last 30 days. It asks for Unix times, which need no zone, and for no free text.
pub const SACCT_COMMAND: &str = "SLURM_TIME_FORMAT=%s sacct --allusers --allocations --duplicates \
    --parsable2 --starttime=now-30days --endtime=now \
    --format=JobID,Account,User,Partition,Submit,Eligible,Start,End,ElapsedRaw,State,AllocTRES";

const MOST_QUOTED_BYTES: usize = 60;
const MOST_LISTED: usize = 12;

pub fn quoted(text: &str) -> String {
    let shown = &text[..text.floor_char_boundary(MOST_QUOTED_BYTES)];
    format!("{shown:?}{}", if shown.len() < text.len() { "…" } else { "" })
}

pub fn listed(items: &[String]) -> String {
    match items.len().saturating_sub(MOST_LISTED) {
        0 => items.join(", "),
        more => format!("{} and {more} more", items[..MOST_LISTED].join(", ")),
    }
}

/// For nouns whose plural adds an s.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn size(bytes: u64) -> String {
    const MIB: u64 = 1 << 20;
    match bytes {
        MIB.. if bytes.is_multiple_of(MIB) => format!("{} MiB", bytes / MIB),
        _ => format!("{bytes} bytes"),
    }
}

/// A spreadsheet's name for a column: A for 0, AA for 26.
pub fn letters(place: usize) -> String {
    let mut name = if place < 26 { String::new() } else { letters(place / 26 - 1) };
    name.push(char::from(b'A' + (place % 26) as u8));
    name
}
