//! Judges from the slowdowns whether each stressor loads its own resource.

use gpuherd_protocol::sharing::Resource;

pub const COUNT: usize = Resource::ALL.len();
/// Each stressor's slowdown beside each, in the order of [`Resource::ALL`].
pub type Matrix = [[f64; COUNT]; COUNT];

/// Two that each fill a resource get half of it, so this leaves a wide margin.
const CONTENDS: f64 = 1.3;
/// Lower clocks under the doubled load can explain this much.
const UNHARMED: f64 = 1.15;

const HEADINGS: [&str; COUNT] =
    ["block", "warp", "FP32", "FP64", "tensor", "L1", "shared", "L2", "memory"];

pub struct Results {
    pub beside_sleeper: [f64; COUNT],
    pub same_sms: Matrix,
    /// Or why there are no green contexts.
    pub disjoint_sms: Result<Matrix, String>,
}

/// One stressor's slowdowns: beside a sleeper, and beside itself on the same SMs and on others.
#[derive(Clone, Copy)]
struct Evidence {
    sleeper: f64,
    same: f64,
    disjoint: Option<f64>,
}

fn doubt(
    resource: Resource,
    Evidence { sleeper, same, disjoint }: Evidence,
) -> Option<&'static str> {
    let gpu_wide = matches!(resource, Resource::L2Cache | Resource::MemoryBandwidth);
    match disjoint.map(|slowdown| slowdown > UNHARMED) {
        _ if sleeper > UNHARMED => Some("it does not overlap with a neighbour"),
        _ if same < CONTENDS => Some("it does not fill its resource"),
        Some(true) if !gpu_wide => Some("it also loads something outside its SMs"),
        Some(false) if gpu_wide => Some("its load does not reach other SMs"),
        _ => None,
    }
}

impl Results {
    fn evidence(&self) -> impl Iterator<Item = (Resource, Evidence)> {
        Resource::ALL.into_iter().enumerate().map(|(at, resource)| {
            let (sleeper, same) = (self.beside_sleeper[at], self.same_sms[at][at]);
            let disjoint = self.disjoint_sms.as_ref().ok().map(|matrix| matrix[at][at]);
            (resource, Evidence { sleeper, same, disjoint })
        })
    }

    pub fn doubtful(&self) -> Vec<&'static str> {
        let failed = self.evidence().filter(|&(resource, seen)| doubt(resource, seen).is_some());
        failed.map(|(resource, _)| resource.label()).collect()
    }

    pub fn text(&self) -> String {
        let disjoint = match &self.disjoint_sms {
            Ok(matrix) => matrix_text("On disjoint SMs", matrix),
            Err(why) => format!("Not run on disjoint SMs, for lack of green contexts: {why}."),
        };
        let mut verdicts =
            "Beside             a sleeper   itself  itself, apart  Loads its resource".to_owned();
        for (resource, seen @ Evidence { sleeper, same, disjoint }) in self.evidence() {
            let verdict = match (doubt(resource, seen), disjoint) {
                (Some(doubt), _) => format!("NO: {doubt}"),
                (None, Some(_)) => "yes".to_owned(),
                (None, None) => "yes, as far as streams show".to_owned(),
            };
            let apart = disjoint.map_or("-".to_owned(), |slowdown| format!("{slowdown:.2}"));
            let label = resource.label();
            verdicts += &format!("\n{label:<17}{sleeper:>11.2}{same:>9.2}{apart:>15}  {verdict}");
        }
        let same = matrix_text("On the same SMs", &self.same_sms);
        format!("Each row's slowdown beside each column.\n\n{same}\n\n{disjoint}\n\n{verdicts}")
    }
}

fn matrix_text(title: &str, matrix: &Matrix) -> String {
    let mut text = format!("{title:<17}");
    text.extend(HEADINGS.map(|heading| format!("{heading:>7}")));
    for (resource, row) in Resource::ALL.iter().zip(matrix) {
        text += &format!("\n{:<17}", resource.label());
        text.extend(row.map(|slowdown| format!("{slowdown:>7.2}")));
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stressor_must_overlap_contend_and_do_so_in_the_right_place() {
        use Resource::{Fp32Pipeline, L2Cache};
        for (resource, sleeper, same, disjoint, expected) in [
            (Fp32Pipeline, 1.0, 2.0, Some(1.05), None),
            (Fp32Pipeline, 1.0, 2.0, None, None),
            (L2Cache, 1.0, 3.0, Some(1.6), None),
            (Fp32Pipeline, 2.0, 2.0, Some(1.0), Some("it does not overlap with a neighbour")),
            (Fp32Pipeline, 1.0, 1.1, Some(1.0), Some("it does not fill its resource")),
            (Fp32Pipeline, 1.0, 2.0, Some(1.6), Some("it also loads something outside its SMs")),
            (L2Cache, 1.0, 2.0, Some(1.0), Some("its load does not reach other SMs")),
        ] {
            assert_eq!(doubt(resource, Evidence { sleeper, same, disjoint }), expected);
        }
    }
}
