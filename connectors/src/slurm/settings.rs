//! The flags.

use clap::Args;

#[derive(Args, Clone, Debug, Default)]
pub struct Settings {
    /// Schedule the GPU jobs of these partitions. Without it, nothing is written
    #[arg(long, env = "GPUHERD_MANAGE", value_name = "PARTITION", value_delimiter = ',')]
    pub manage: Vec<String>,
    /// Jobs with one of these QOS run within their team's quota, or wait
    #[arg(
        long,
        env = "GPUHERD_RESERVED_QOS",
        value_name = "QOS",
        value_delimiter = ',',
        default_value = "reserved"
    )]
    pub reserved_qos: Vec<String>,
    /// Jobs with one of these QOS only borrow. Those with any other QOS are of class auto
    #[arg(
        long,
        env = "GPUHERD_ELASTIC_QOS",
        value_name = "QOS",
        value_delimiter = ',',
        default_value = "elastic"
    )]
    pub elastic_qos: Vec<String>,
    /// The signal that gives a job notice, in its batch script and all of its steps
    #[arg(long, env = "GPUHERD_SIGNAL", value_name = "NAME", default_value = "TERM",
          value_parser = ["TERM", "INT", "HUP", "USR1", "USR2", "URG"])]
    pub signal: String,
    /// Hold a job again if it has not started this long after its release
    #[arg(long, env = "GPUHERD_START_SECONDS", value_name = "SECONDS", default_value_t = 180,
          value_parser = clap::value_parser!(u32).range(1..))]
    pub start_seconds: u32,
    /// Between polls
    #[arg(long, env = "GPUHERD_INTERVAL_SECONDS", value_name = "SECONDS", default_value_t = 5,
          value_parser = clap::value_parser!(u32).range(1..=60))]
    pub interval_seconds: u32,
}

impl Settings {
    pub fn manages_one_of(&self, partitions: &[String]) -> bool {
        partitions.iter().any(|name| self.manage.contains(name))
    }
}
