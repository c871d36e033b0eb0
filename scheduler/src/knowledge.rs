//! What the planner is told about sharing. It may change from pass to pass.

use std::collections::BTreeMap;

use gpuherd_protocol::sharing::Mode;

use crate::mix::Mix;
use crate::sharing::Profile;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Knowledge {
    /// By name, and then by model.
    pub profiles: BTreeMap<String, BTreeMap<String, Profile>>,
    /// By the name of the workload that was slowed.
    pub pairings: BTreeMap<String, Vec<Pairing>>,
    pub mix: Mix,
}

/// How a workload fared beside another.
#[derive(Clone, Debug, PartialEq)]
pub struct Pairing {
    pub neighbour: String,
    pub model: String,
    pub mode: Mode,
    pub slowdown: f64,
}

impl Knowledge {
    pub fn profile(&self, name: &str, model: &str) -> Option<&Profile> {
        self.profiles.get(name)?.get(model)
    }

    pub fn observed(&self, [name, neighbour]: [&str; 2], model: &str, mode: Mode) -> Option<f64> {
        let is_it =
            |own: &&Pairing| own.neighbour == neighbour && own.model == model && own.mode == mode;
        Some(self.pairings.get(name)?.iter().find(is_it)?.slowdown)
    }

    /// What `more` says of a workload replaces what was known of it.
    pub fn add(&mut self, more: Self) {
        self.profiles.extend(more.profiles);
        self.pairings.extend(more.pairings);
    }

    /// The worst stands, since a pair can be seen at a moment when the neighbour rests.
    pub fn remember(&mut self, name: &str, new: Pairing) {
        let known = self.pairings.entry(name.to_owned()).or_default();
        let is_it = |own: &&mut Pairing| {
            (&own.neighbour, &own.model, own.mode) == (&new.neighbour, &new.model, new.mode)
        };
        match known.iter_mut().find(is_it) {
            Some(own) => own.slowdown = own.slowdown.max(new.slowdown),
            None => known.push(new),
        }
    }
}
