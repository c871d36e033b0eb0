//! Sets of nodes. Work with the same constraints shares one, which is worked out once in a pass.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;

use gpuherd_protocol::clusters::{MOST_GROUPS, Node};
use gpuherd_protocol::scheduling::Reason;

#[derive(Default)]
pub struct Groups {
    known: BTreeMap<u64, Rc<[usize]>>,
    asked_for: BTreeSet<u64>,
}

#[derive(Clone)]
pub struct Group {
    key: u64,
    /// Places in the report.
    pub nodes: Rc<[usize]>,
}

pub fn digest(constraints: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    constraints.hash(&mut hasher);
    hasher.finish()
}

impl Groups {
    pub fn of(&mut self, constraints: impl Hash, find: impl FnOnce() -> Vec<usize>) -> Group {
        let key = digest(constraints);
        Group { key, nodes: Rc::clone(self.known.entry(key).or_insert_with(|| find().into())) }
    }

    /// For an ask.
    pub fn name(&mut self, group: &Group) -> Result<String, Reason> {
        if self.asked_for.len() >= MOST_GROUPS && !self.asked_for.contains(&group.key) {
            let why = format!(
                "Older work waits with {MOST_GROUPS} different constraints on its nodes. This is queued once some has started."
            );
            return Err(Reason::new("too_many_constraints", why));
        }
        self.asked_for.insert(group.key);
        Ok(format!("{:x}", group.key))
    }

    pub fn list_on(&self, nodes: &mut [Node]) {
        for key in &self.asked_for {
            self.known[key].iter().for_each(|&at| nodes[at].groups.push(format!("{key:x}")));
        }
    }
}
