//! Xids as the driver announces them. A thread waits for each, because the driver keeps only the
//! last code of those that pile up.

use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use chrono::Utc;
use nvml_wrapper::bitmasks::event::EventTypes;
use nvml_wrapper::enums::event::XidError;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{EventSet, Nvml};

use super::card::Card;
use crate::survey::XidEvent;

/// Between two surveys. One fault can raise hundreds, which are merged anyway.
const MOST_EVENTS: usize = 1_024;
const WAIT_MILLIS: u32 = 5_000;

pub struct Events {
    uuids: Vec<String>,
    received: Receiver<XidEvent>,
}

impl Events {
    pub fn watch(nvml: &'static Nvml, cards: &[&mut Card]) -> Self {
        let mut watched = Vec::from_iter(cards.iter().map(|card| &**card));
        let (sender, received) = mpsc::sync_channel(MOST_EVENTS);
        let set = register(nvml, &mut watched);
        let uuids = Vec::from_iter(watched.iter().map(|card| card.device.uuid.clone()));
        // A lost GPU cannot be asked for its UUID, and that is when it matters most.
        let handles = watched.iter().map(|card| super::raw::address(&card.handle));
        let named = Vec::from_iter(handles.zip(uuids.clone()));
        if let Some(set) = set {
            thread::spawn(move || {
                loop {
                    if let Some(event) = next(&set, &named) {
                        drop(sender.try_send(event));
                    }
                }
            });
        }
        Self { uuids, received }
    }

    pub fn covers(&self, uuid: &str) -> bool {
        self.uuids.iter().any(|own| own == uuid)
    }

    pub fn take(&self) -> Vec<XidEvent> {
        self.received.try_iter().collect()
    }
}

/// Keeps the cards that can be watched. The wrapper frees the whole set when one refuses, so it is
/// built again without that one.
fn register(nvml: &'static Nvml, cards: &mut Vec<&Card>) -> Option<EventSet<'static>> {
    while !cards.is_empty() {
        let Ok(empty) = nvml.create_event_set() else { break };
        let add = |set, (at, card): (usize, &&Card)| {
            card.handle.register_events(EventTypes::CRITICAL_XID_ERROR, set).map_err(|_| at)
        };
        match cards.iter().enumerate().try_fold(empty, add) {
            Ok(set) => return Some(set),
            Err(at) => drop(cards.remove(at)),
        }
    }
    cards.clear();
    None
}

fn next(set: &EventSet, named: &[(usize, String)]) -> Option<XidEvent> {
    let event = set.wait(WAIT_MILLIS).inspect_err(|error| {
        // With a lost GPU the call fails at once, every time.
        if !matches!(error, NvmlError::Timeout) {
            thread::sleep(Duration::from_millis(WAIT_MILLIS.into()));
        }
    });
    let event = event.ok()?;
    let Some(XidError::Value(code)) = event.event_data else { return None };
    let (_, uuid) = named.iter().find(|(own, _)| *own == super::raw::address(&event.device))?;
    Some(XidEvent { uuid: uuid.clone(), time: Utc::now(), code: code.try_into().ok()? })
}
