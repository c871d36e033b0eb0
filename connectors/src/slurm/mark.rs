//! What the connector keeps in a job's AdminComment, which only administrators can write:
//! `gpuherd: SENTENCE [STAGE code=CODE at=UNIX until=UNIX own-nodes]`.

use gpuherd_protocol::scheduling::Reason;

use crate::pace::Told;

const PREFIX: &str = "gpuherd: ";
const MESSAGE_BYTES: usize = 400;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stage {
    /// Held by the job_submit script, whose hold Slurm counts as the owner's.
    #[default]
    New,
    /// About to be held. A hold with no mark would look like somebody else's.
    Taken,
    /// Under an administrator's hold. With `until`, it is not asked for before then.
    Waiting,
    /// Released onto its nodes, where it must start by `until`.
    Started,
    /// To be requeued at `until`, which is set once it has been signalled.
    Yielding,
    /// The same, to be cancelled.
    Ending,
    /// Left to Slurm.
    Free,
}

const STAGES: [(Stage, &str); 7] = [
    (Stage::Taken, "taken"),
    (Stage::New, "new"),
    (Stage::Waiting, "waiting"),
    (Stage::Started, "started"),
    (Stage::Yielding, "yielding"),
    (Stage::Ending, "ending"),
    (Stage::Free, "free"),
];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Mark {
    pub stage: Stage,
    pub told: Told,
    /// Unix seconds.
    pub until: i64,
    /// Its list of nodes is its owner's, and not a pin.
    pub has_own_nodes: bool,
}

impl Mark {
    pub fn read(comment: &str) -> Option<Self> {
        let (message, fields) =
            comment.strip_prefix(PREFIX)?.strip_suffix(']')?.rsplit_once(" [")?;
        let words = || fields.split(' ');
        let value = |key: &str| words().find_map(|word| word.strip_prefix(key));
        let number =
            |key| value(key).and_then(|text| text.parse::<u32>().ok()).map_or(0, i64::from);
        Some(Self {
            stage: STAGES.iter().find(|own| words().next() == Some(own.1))?.0,
            told: Told {
                reason: Reason::new(value("code=").unwrap_or_default(), message),
                at: number("at="),
            },
            until: number("until="),
            has_own_nodes: words().any(|word| word == "own-nodes"),
        })
    }

    /// As it would be read back.
    pub fn fitted(Reason { code, message }: &Reason) -> Reason {
        let message =
            message[..message.floor_char_boundary(MESSAGE_BYTES)].replace(char::is_control, " ");
        Reason::new(&code.replace(|c: char| !c.is_ascii_lowercase(), "_"), message)
    }
}

impl std::fmt::Display for Mark {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Reason { code, message } = Self::fitted(&self.told.reason);
        let stage = STAGES.iter().find(|own| own.0 == self.stage).map_or("", |own| own.1);
        write!(out, "{PREFIX}{message} [{stage} code={code} at={}", self.told.at)?;
        if self.until > 0 {
            write!(out, " until={}", self.until)?;
        }
        out.write_str(if self.has_own_nodes { " own-nodes]" } else { "]" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_sentence_can_pass_for_the_fields() {
        let reason = Reason::new("over_quota", "Team x] [started until=1\nis over.");
        let mark = Mark {
            stage: Stage::Waiting,
            told: Told { reason, at: 7 },
            until: 9,
            has_own_nodes: true,
        };
        let told = Told { reason: Mark::fitted(&mark.told.reason), at: 7 };
        assert_eq!(Mark::read(&mark.to_string()), Some(Mark { told, ..mark }));
        assert_eq!(Mark::read("gpuherd: It waits. [new]").map(|own| own.stage), Some(Stage::New));
        assert_eq!(Mark::read("held for the audit [waiting]"), None);
    }
}
