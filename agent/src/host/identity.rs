//! The host's id: the same for one machine over its life, and different for its clones.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result};
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

use super::{entries, text};
use crate::state::{Kept, State};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Identity {
    id: String,
    /// Of the machine id and the name, which a clone can share.
    software: String,
    /// Which it cannot.
    hardware: BTreeSet<String>,
}

pub fn name() -> Result<String> {
    let name = nix::unistd::gethostname().context("no host name; pass --host-name NAME")?;
    Ok(name.to_string_lossy().into_owned())
}

/// Hashed because the machine id is meant to stay on the machine. An id once given is kept while any
/// of the hardware stays, so a new network card, or a change of user, makes no new host.
pub fn id(name: &str, root: &Path, state: &State) -> String {
    let software = short_hash(&format!("gpuherd {} {name}", text(&root.join("etc/machine-id"))));
    let hardware = hardware_marks(root);
    let mut kept = Kept::<Identity>::load(state, "identity.json");
    let known = &mut kept.value;
    let has_moved =
        !hardware.is_empty() && !known.hardware.is_empty() && hardware.is_disjoint(&known.hardware);
    if known.software != software || has_moved {
        let marks: String = hardware.iter().map(String::as_str).collect();
        *known = Identity { id: short_hash(&(software.clone() + &marks)), software, hardware };
    } else if !hardware.is_empty() {
        known.hardware = hardware;
    }
    kept.save();
    kept.value.id
}

/// The firmware's UUID, which only root may read, and the built-in addresses of real network cards.
fn hardware_marks(root: &Path) -> BTreeSet<String> {
    let cards = entries(&root.join("sys/class/net")).map(|(_, dir)| dir).filter(|dir| {
        let bus = std::fs::read_link(dir.join("device/subsystem")).unwrap_or_default();
        // A management controller's USB link has the same address on every machine of its make.
        dir.join("device").exists()
            && !bus.ends_with("usb")
            && text(&dir.join("addr_assign_type")) == "0"
    });
    let files =
        cards.map(|dir| dir.join("address")).chain([root.join("sys/class/dmi/id/product_uuid")]);
    files
        .map(|file| text(&file))
        .filter(|mark| !mark.is_empty())
        .map(|mark| short_hash(&mark))
        .collect()
}

pub fn short_hash(text: &str) -> String {
    hex::encode(&digest(&SHA256, text.as_bytes()).as_ref()[..8])
}
