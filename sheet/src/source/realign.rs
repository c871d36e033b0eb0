//! Puts the fields of an `sacct` row back under their columns when free text has added some.

use crate::line::MOST_FIELDS;

/// What a column's values look like, which is how their place in a row is recognised.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    /// Typed by users, so it may hold the delimiter.
    FreeText,
    JobId,
    Time,
    Count,
    Elapsed,
    Resources,
    State,
    /// A name that may be taken as the team.
    Owner,
    Unread,
}

impl Shape {
    pub fn of(title: &str) -> Self {
        match title {
            "JobName" | "SubmitLine" | "Comment" | "AdminComment" | "SystemComment" | "Extra"
            | "Constraints" | "WorkDir" | "StdIn" | "StdOut" | "StdErr" | "NodeList" => {
                Self::FreeText
            }
            "JobID" | "JobIDRaw" => Self::JobId,
            "Submit" | "Eligible" | "Start" | "End" => Self::Time,
            "ElapsedRaw" | "UID" | "GID" | "AllocCPUS" | "NCPUS" | "WCKeyID" => Self::Count,
            "Elapsed" | "Suspended" | "UserCPU" | "SystemCPU" | "TotalCPU" => Self::Elapsed,
            "AllocTRES" | "ReqTRES" => Self::Resources,
            "State" => Self::State,
            "Account" | "User" | "Partition" => Self::Owner,
            _ => Self::Unread,
        }
    }

    pub fn fits(self, field: &str) -> bool {
        let field = field.trim();
        let has_digit_first = field.starts_with(|letter: char| letter.is_ascii_digit());
        match self {
            Self::FreeText | Self::Unread => true,
            Self::JobId => has_digit_first && !field.contains(char::is_whitespace),
            Self::Time => has_digit_first && field.len() > 9 || matches!(field, "Unknown" | "None"),
            Self::Count => field.bytes().all(|byte| byte.is_ascii_digit()),
            Self::Elapsed => has_digit_first && field.contains(':'),
            Self::Resources => field.is_empty() || resource_name(field).is_some(),
            Self::State => field.starts_with(|letter: char| letter.is_ascii_uppercase()),
            Self::Owner => !field.contains(char::is_whitespace),
        }
    }
}

/// With `--delimiter ,` a list such as `cpu=8,gres/gpu=1` is kept as one field. A name that comes
/// again begins the next list.
pub fn split<'a>(row: &'a str, delimiter: &str) -> Vec<&'a str> {
    /// More than any site tracks.
    const MOST_RESOURCES: usize = 64;
    if delimiter != "," {
        return row.splitn(MOST_FIELDS, delimiter).collect();
    }
    let (mut fields, mut names) = (Vec::new(), Vec::new());
    let (mut list_start, mut start) = (0, 0);
    for piece in row.splitn(MOST_FIELDS, ',') {
        let name = resource_name(piece);
        let is_open = (1..MOST_RESOURCES).contains(&names.len());
        if is_open && name.is_some_and(|name| !names.contains(&name)) {
            fields.pop();
        } else {
            list_start = start;
            names.clear();
        }
        names.extend(name);
        fields.push(&row[list_start..start + piece.len()]);
        start += piece.len() + 1;
    }
    fields
}

fn resource_name(text: &str) -> Option<&str> {
    let (name, _) = text.split_once('=')?;
    let is_plain = matches!(name, "billing" | "cpu" | "energy" | "mem" | "node" | "pages" | "vmem");
    (is_plain || name.contains('/') && !name.contains(' ')).then_some(name)
}

/// One field for each column, if there is only one way to choose those that are read.
///
/// The columns between two of free text keep together, so each such run is placed as far left as
/// its shapes allow, then as far right. Any other placing lies between those two.
pub fn realign<'a>(fields: &[&'a str], shapes: &[Shape]) -> Option<Vec<&'a str>> {
    let leftmost = place(fields, shapes)?;
    let backwards = Vec::from_iter(fields.iter().rev().copied());
    let rightmost = place(&backwards, &Vec::from_iter(shapes.iter().rev().copied()))?;
    let mut columns = shapes.iter().zip(leftmost.iter().zip(rightmost.iter().rev()));
    let is_sure = columns.all(|(shape, (left, right))| {
        left == right || matches!(shape, Shape::FreeText | Shape::Unread)
    });
    is_sure.then_some(leftmost)
}

/// Free text comes back empty.
fn place<'a>(fields: &[&'a str], shapes: &[Shape]) -> Option<Vec<&'a str>> {
    let surplus = fields.len().checked_sub(shapes.len())?;
    let (mut placed, mut shift) = (Vec::with_capacity(shapes.len() + 1), 0);
    for run in shapes.split(|&shape| shape == Shape::FreeText) {
        let start = placed.len();
        // The first run is tied to the row's start, and the last to its end.
        let least = if start + run.len() == shapes.len() { surplus } else { shift };
        let most = if start == 0 { 0 } else { surplus };
        let under = |shift: usize| &fields[start + shift..][..run.len()];
        let fits = |&shift: &usize| run.iter().zip(under(shift)).all(|(s, field)| s.fits(field));
        shift = (least..=most).find(fits)?;
        placed.extend(under(shift));
        placed.push("");
    }
    placed.pop();
    Some(placed)
}
