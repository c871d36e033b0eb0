//! What `make fuzz` does with each input. The parsers are private to their programs, so their files are
//! compiled here again, which also spares the fuzzer a build of the whole server.

// The borrowed files bring their tests, which run at home.
#![cfg(not(test))]
#![allow(dead_code, unused_imports, reason = "only the parsers of the borrowed files are used")]

mod packed;
mod text;

#[path = "../../../agent/src/holders/cgroup.rs"]
mod cgroup;
#[path = "../../../agent/src/dcgm/exposition.rs"]
mod exposition;
#[path = "../../../agent/src/xids/line.rs"]
mod kernel_log;
#[path = "../../../connectors/src/pace.rs"]
mod pace;
#[path = "../../../connectors/src/slurm"]
mod slurm {
    pub mod hostlist;
    pub mod job;
    pub mod mark;
    pub mod node;
    pub mod tres;
}
#[path = "../../../agent/src/spool.rs"]
mod spool;
#[path = "../../../agent/src/survey.rs"]
mod survey;
#[path = "../../../server/src/telemetry"]
mod telemetry {
    pub mod chunk;
    pub mod packing;
    pub mod rollup;
    pub mod sample;

    /// The server's own would bring sqlx.
    pub mod level {
        #[derive(Clone, Copy, PartialEq)]
        pub enum Level {
            Minute,
            Hour,
        }

        /// All time.
        #[derive(Clone, Copy)]
        pub struct Window;

        impl Window {
            pub fn holds(self, _time: i64) -> bool {
                true
            }
        }
    }

    pub fn streams(rollup: &mut packing::PackedRollup) -> Vec<&mut Vec<u8>> {
        let metrics = rollup.metrics.iter_mut().map(|(_, bytes)| bytes);
        std::iter::once(&mut rollup.core).chain(metrics).collect()
    }
}

pub fn named(name: &str) -> Option<fn(&[u8])> {
    Some(match name {
        "cgroup" => text::cgroup,
        "chunk" => packed::chunk,
        "kernel_log" => text::kernel_log,
        "prometheus" => text::prometheus,
        "rollup" => packed::rollup,
        "slurm" => text::slurm,
        "spool" => packed::spool,
        "tables" => text::tables,
        _ => return None,
    })
}
