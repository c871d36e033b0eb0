//! The rules, one to a file, each with its table of cases.

mod prelude;
#[cfg(test)]
pub(super) mod testing;

use super::rule::Rule;
use crate::error::{Error, Result};

pub mod allocated_idle;
mod could_be_elastic;
mod could_share;
mod cpu_saturated;
mod ecc_rising;
mod ecc_uncorrectable;
mod fits_smaller;
mod gpu_hotter;
mod gpu_lost;
mod gpu_needs_recovery;
mod gpu_slower;
pub mod host_silent;
mod input_stalls;
mod link_bound;
mod link_errors;
mod link_narrow;
mod low_sm_activity;
mod memory_full;
mod over_budget;
mod partly_idle;
mod power_brake;
mod quota_unused;
mod remap_failed;
mod remap_pending;
pub mod stalled;
mod straggler;
mod stranded;
mod tensor_unused;
mod thermal_throttling;
mod unallocated;
mod unbooked_use;
mod xid_application;
mod xid_hardware;
mod xid_warning;

/// Causes come before their symptoms. Where two could save on one GPU, the earlier has the saving.
pub static ALL: &[&Rule] = &[
    &xid_hardware::RULE,
    &gpu_lost::RULE,
    &gpu_needs_recovery::RULE,
    &remap_failed::RULE,
    &ecc_uncorrectable::RULE,
    &remap_pending::RULE,
    &ecc_rising::RULE,
    &xid_warning::RULE,
    &xid_application::RULE,
    &thermal_throttling::RULE,
    &power_brake::RULE,
    &link_errors::RULE,
    &link_narrow::RULE,
    &gpu_hotter::RULE,
    &gpu_slower::RULE,
    &host_silent::RULE,
    &allocated_idle::RULE,
    &stalled::RULE,
    &partly_idle::RULE,
    &unallocated::RULE,
    &could_share::RULE,
    &fits_smaller::RULE,
    &unbooked_use::RULE,
    &cpu_saturated::RULE,
    &input_stalls::RULE,
    &link_bound::RULE,
    &straggler::RULE,
    &low_sm_activity::RULE,
    &tensor_unused::RULE,
    &memory_full::RULE,
    &quota_unused::RULE,
    &could_be_elastic::RULE,
    &stranded::RULE,
    &over_budget::RULE,
];

pub fn find(name: &str) -> Result<&'static Rule> {
    ALL.iter().copied().find(|rule| rule.name == name).ok_or_else(|| {
        let known = Vec::from_iter(ALL.iter().map(|rule| rule.name)).join(", ");
        Error::NotFound(format!("rule: there is none named {name:?}; use one of {known}"))
    })
}

#[cfg(test)]
#[test]
fn a_rule_yields_only_to_those_before_it() {
    for (at, rule) in ALL.iter().enumerate() {
        let is_earlier = |other: &&Rule| ALL[..at].iter().any(|own| own.name == other.name);
        assert!(rule.yields_to.iter().all(is_earlier) && !is_earlier(rule), "{}", rule.name);
        assert!(!rule.title.is_empty() && !rule.graph.is_empty(), "{}", rule.name);
    }
}
