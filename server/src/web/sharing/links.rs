use crate::web::link::{Link, SHARING};

pub const PROFILE: &str = "/workloads/sharing/profile";

pub fn to_profile(name: &str, model: &str) -> Link {
    Link::to(PROFILE).and("profile", name).and("model", model)
}

pub fn to_advisor(model: &str) -> Link {
    Link::to(SHARING).and("model", model)
}
