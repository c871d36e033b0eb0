//! What gpuherd reads and writes on Kubernetes' objects.

pub const GATE: &str = "gpuherd.io/admission";
pub const TAINT: &str = "gpuherd.io/cordoned";
/// On a node, beside the taint.
pub const CORDON_REASON: &str = "gpuherd.io/cordon-reason";

// A pod's labels.
pub const TEAM: &str = "gpuherd.io/team";
pub const CLASS: &str = "gpuherd.io/class";
pub const PRIORITY: &str = "gpuherd.io/priority";
pub const GANG: &str = "gpuherd.io/gang";
pub const GANG_SIZE: &str = "gpuherd.io/gang-size";
pub const TOPOLOGY: &str = "gpuherd.io/topology";

// A pod's annotations.
pub const ALLOCATION: &str = "gpuherd.io/allocation";
pub const NODE: &str = "gpuherd.io/node";
pub const ADMITTED_AT: &str = "gpuherd.io/admitted-at";
pub const STATUS: &str = "gpuherd.io/status";
pub const STATUS_CODE: &str = "gpuherd.io/status-code";
pub const STATUS_AT: &str = "gpuherd.io/status-at";

pub const COMPONENT: &str = "gpuherd-connector";
