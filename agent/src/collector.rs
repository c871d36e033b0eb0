//! The sampling loop: reads every source at the end of each interval and makes a batch of it.

use std::ops::ControlFlow;
use std::thread;
use std::time::Instant;

use gpuherd_protocol::{
    Batch, DeviceSample, Holder, Host, Problem, Readings, Sample, Workload, limits,
};
use tracing::{info, warn};

use crate::cadence::{Moment, Span};
use crate::gpu::{self, Gpus, Survey};
use crate::host::HostMeter;
use crate::process::ProcessTable;
use crate::settings::Sampling;

/// Hands `emit` one batch for each interval until it breaks. Without a driver the batches carry
/// the host's own readings and the reason, and the driver is tried again each interval.
pub fn collect<T>(
    sampling: &Sampling,
    first_interval_seconds: u32,
    mut emit: impl FnMut(Batch) -> ControlFlow<T>,
) -> T {
    let mut collector = Collector {
        sampling,
        next_interval_seconds: first_interval_seconds,
        start: Moment::now(),
        host: HostMeter::new(&sampling.proc_dir),
        processes: ProcessTable::new(&sampling.proc_dir),
        problems: Vec::new(),
    };
    loop {
        if let ControlFlow::Break(result) = collector.while_driver_lasts(&mut emit) {
            return result;
        }
    }
}

struct Collector<'a> {
    sampling: &'a Sampling,
    next_interval_seconds: u32,
    start: Moment,
    host: HostMeter,
    processes: ProcessTable,
    /// As last logged.
    problems: Vec<Problem>,
}

impl Collector<'_> {
    fn while_driver_lasts<T>(
        &mut self,
        emit: &mut impl FnMut(Batch) -> ControlFlow<T>,
    ) -> ControlFlow<T> {
        let nvml = gpu::load(&self.sampling.nvml_library);
        let mut gpus = nvml.as_ref().map_err(Problem::clone).and_then(Gpus::open);
        if gpus.is_ok() {
            // Loading the driver can take seconds, in which no GPU was watched.
            self.start = Moment::now();
        }
        loop {
            let span = self.wait(gpus.as_mut().ok());
            let host_readings = self.host.read();
            let survey = gpus.as_mut().map_err(|problem| problem.clone()).and_then(Gpus::read);
            let reload = survey.as_ref().map_or(true, |survey| survey.gpus.is_empty());
            let survey = survey.unwrap_or_else(Survey::failed);
            self.log_changes(&survey.problems);
            match span {
                Some(span) => emit(self.batch(&span, host_readings, survey))?,
                None => warn!("the agent or the driver stalled; that time is left as a gap"),
            }
            if reload {
                return ControlFlow::Continue(());
            }
        }
    }

    fn wait(&mut self, mut gpus: Option<&mut Gpus>) -> Option<Span> {
        let seconds =
            std::mem::replace(&mut self.next_interval_seconds, self.sampling.interval_seconds);
        let deadline = self.start.deadline(seconds);
        let left = || deadline.saturating_duration_since(Instant::now());
        while left() > gpu::BUFFER_SPAN {
            thread::sleep(gpu::BUFFER_SPAN);
            if let Some(gpus) = &mut gpus {
                gpus.drain_buffers();
            }
        }
        thread::sleep(left());
        let start = std::mem::replace(&mut self.start, Moment::now());
        start.span_until(self.start, seconds)
    }

    fn log_changes(&mut self, problems: &[Problem]) {
        for problem in problems.iter().filter(|problem| !self.problems.contains(problem)) {
            warn!("{}", problem.message);
        }
        for problem in self.problems.iter().filter(|problem| !problems.contains(problem)) {
            info!("resolved: {}", problem.code);
        }
        self.problems = problems.to_vec();
    }

    fn batch(&mut self, span: &Span, host_readings: Readings, mut survey: Survey) -> Batch {
        let (mut devices, mut samples) = (Vec::new(), Vec::new());
        let mut workloads: Vec<Workload> = Vec::new();
        for gpu in survey.gpus {
            let mut holders = Vec::new();
            for (pid, readings) in gpu.processes.into_iter().take(limits::HOLDERS) {
                let workload = self.processes.workload(&self.sampling.host.id, pid);
                let metrics = readings.rounded();
                holders.push(Holder { workload: workload.id.clone(), share: None, metrics });
                if workloads.iter().all(|known| known.id != workload.id) {
                    workloads.push(workload);
                }
            }
            samples.push(DeviceSample {
                uuid: gpu.device.uuid.clone(),
                holders,
                metrics: gpu.measured.readings.rounded(),
                estimated: gpu.measured.estimated.iter().map(|m| m.name().to_owned()).collect(),
                ..DeviceSample::default()
            });
            devices.push(gpu.device);
        }
        survey.problems.truncate(limits::PROBLEMS);
        Batch {
            host: Host {
                driver_version: survey.driver_version,
                problems: survey.problems,
                cpu_count: self.host.cpu_count(),
                ..self.sampling.host.clone()
            },
            devices,
            workloads,
            samples: vec![Sample {
                time: span.end,
                interval_seconds: span.seconds,
                metrics: host_readings.rounded(),
                devices: samples,
            }],
        }
    }
}
