//! Every table, for the work that must miss none: backups, exports and deletion.

/// Whose rows a table has.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Owner {
    Server,
    /// It has `organisation_id`.
    Tenant,
}

use Owner::{Server, Tenant};

/// Each comes after those that it refers to. A test holds this against the database.
const TABLES: &[(&str, Owner)] = &[
    ("organisations", Server),
    ("users", Server),
    ("attempts", Server),
    ("sign_ins", Server),
    ("setup_links", Server),
    ("certificate_authority", Server),
    ("log_floor", Server),
    ("hosts", Tenant),
    ("tag_sets", Tenant),
    ("tags", Tenant),
    ("devices", Tenant),
    ("workloads", Tenant),
    ("xids", Tenant),
    ("rollups", Tenant),
    ("chunks", Tenant),
    ("samples", Tenant),
    ("dirty", Tenant),
    ("prices", Tenant),
    ("commitments", Tenant),
    ("assigned_tags", Tenant),
    ("team_rules", Tenant),
    ("carbon_factors", Tenant),
    ("budgets", Tenant),
    ("closed_months", Tenant),
    ("closed_statements", Tenant),
    ("traces", Tenant),
    ("what_ifs", Tenant),
    ("schedulers", Tenant),
    ("teams", Tenant),
    ("cordons", Tenant),
    ("managed_nodes", Tenant),
    ("allocations", Tenant),
    ("bookings", Tenant),
    ("events", Tenant),
    ("demand", Tenant),
    ("loans", Tenant),
    ("clusters", Tenant),
    ("cluster_jobs", Tenant),
    ("profiles", Tenant),
    ("pairings", Tenant),
    ("proposals", Tenant),
    ("advisors", Tenant),
    ("findings", Tenant),
    ("mutes", Tenant),
    ("actions", Tenant),
    ("recoveries", Tenant),
    ("destinations", Tenant),
    // Its rows go with their destination.
    ("announcements", Server),
    ("messages", Tenant),
    ("audit_entries", Tenant),
    ("preferences", Tenant),
    ("group_rules", Tenant),
    ("invitations", Tenant),
    ("members", Tenant),
    ("tokens", Tenant),
];

pub fn all() -> impl DoubleEndedIterator<Item = &'static str> {
    TABLES.iter().map(|&(name, _)| name)
}

pub fn of_tenants() -> impl DoubleEndedIterator<Item = &'static str> {
    TABLES.iter().filter(|(_, owner)| *owner == Tenant).map(|&(name, _)| name)
}
