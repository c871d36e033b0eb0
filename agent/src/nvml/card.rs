//! One physical GPU: which NVML call answers for which metric.

use std::time::Instant;

use gpuherd_protocol::{Cause, Device, Metric, Problem, Wiring};
use nvml_wrapper::Nvml;
use nvml_wrapper::enum_wrappers::device::{Clock, PcieUtilCounter, Sampling, TemperatureSensor};
use nvml_wrapper::error::NvmlError;

use super::buffered::BufferedMean;
use super::gpm::Gpm;
use super::health::Health;
use super::mig::Mig;
use super::processes::ProcessMeter;
use super::{Counter, raw};
use crate::survey::{Gpu, Measured, is_engine, pci_address};

/// The first buffered sample of an interval can hold some work from the one before.
const PLAINLY_BUSY_PERCENT: f64 = 5.0;

pub struct Card {
    pub handle: nvml_wrapper::Device<'static>,
    pub device: Device,
    has_gpm: bool,
    gpm: Gpm,
    mig: Mig,
    health: Health,
    graphics: BufferedMean,
    memory_traffic: BufferedMean,
    encoder: BufferedMean,
    decoder: BufferedMean,
    processes: ProcessMeter,
    energy_millijoules: Counter,
    nvlink_kib: [Counter; 2],
    counted_at: Instant,
}

impl Card {
    pub fn open(nvml: &'static Nvml, index: u32) -> Result<Self, NvmlError> {
        let handle = nvml.device_by_index(index)?;
        let small = |number: Result<u32, NvmlError>| number.ok()?.try_into().ok();
        let device = Device {
            uuid: handle.uuid()?,
            index: index as u16,
            model: handle.name()?,
            core_count: handle.num_cores().ok(),
            wiring: Wiring {
                pci_address: handle.pci_info().ok().and_then(|pci| pci_address(&pci.bus_id)),
                minor: small(handle.minor_number()),
                pcie_max_lanes: small(handle.max_pcie_link_width()),
                ..Wiring::default()
            },
            ..Device::default()
        };
        Ok(Self {
            has_gpm: handle.gpm_support().unwrap_or(false),
            gpm: Gpm::default(),
            mig: Mig::default(),
            health: Health::default(),
            graphics: BufferedMean::new(Sampling::GpuUtilization),
            memory_traffic: BufferedMean::new(Sampling::MemoryUtilization),
            encoder: BufferedMean::new(Sampling::EncoderUtilization),
            decoder: BufferedMean::new(Sampling::DecoderUtilization),
            processes: ProcessMeter::new(),
            energy_millijoules: Counter::default(),
            nvlink_kib: Default::default(),
            counted_at: Instant::now(),
            handle,
            device,
        })
    }

    pub fn drain_buffers(&mut self) {
        for mean in
            [&mut self.graphics, &mut self.memory_traffic, &mut self.encoder, &mut self.decoder]
        {
            mean.drain(&self.handle);
        }
    }

    /// An error means that the card does not answer. It is then neither free nor idle.
    pub fn read(&mut self, problems: &mut Vec<Problem>) -> Result<Gpu, NvmlError> {
        let seconds = std::mem::replace(&mut self.counted_at, Instant::now()).elapsed();
        let mut gpu = Gpu { device: self.device.clone(), ..Gpu::default() };
        gpu.usage.measured = self.gpm.read(self.has_gpm.then(|| self.handle.gpm_sample()));
        self.read_activity(&mut gpu.usage.measured);
        self.read_levels(&mut gpu);
        self.read_counters(&mut gpu.usage.measured, seconds.as_secs_f64());
        self.health.read(&self.handle, &mut gpu, seconds);

        let slices = self.mig.read(&self.handle, self.has_gpm);
        let unlisted = match slices {
            Some((slices, unlisted)) => {
                gpu.usage.measured.remove(is_engine);
                gpu.slices = Some(slices);
                unlisted
            }
            None => self.processes.read(&self.handle).map(|all| gpu.usage.processes = all).err(),
        };
        match unlisted {
            Some(error @ (NvmlError::GpuLost | NvmlError::ResetRequired)) => return Err(error),
            Some(error) if gpu.usage.measured.readings.is_empty() => return Err(error),
            Some(error) => problems.push(Cause::ProcessesHidden.problem(format!(
                "GPU {} does not list its processes ({error}), so its idle time can show as \
                 unallocated; run the agent as root in the host's PID namespace",
                self.device.index
            ))),
            None => {}
        }
        let usage = &mut gpu.usage;
        let by_process =
            usage.processes.values().filter_map(|own| own.get(Metric::GraphicsActivity));
        let graphics = usage.measured.get(Metric::GraphicsActivity);
        let sm = graphics.map(|graphics| sm_estimate(graphics, by_process.sum()));
        usage.measured.estimate(Metric::SmActivity, || sm);
        Ok(gpu)
    }

    fn read_activity(&mut self, measured: &mut Measured) {
        self.drain_buffers();
        let (handle, graphics) = (&self.handle, self.graphics.take());
        measured.drop_stuck_profile(graphics, PLAINLY_BUSY_PERCENT);
        for (metric, mean) in [
            (Metric::GraphicsActivity, graphics),
            (Metric::EncoderActivity, self.encoder.take()),
            (Metric::DecoderActivity, self.decoder.take()),
        ] {
            measured.fill(metric, || mean);
        }
        // Time with any memory traffic, which is at least the share of the bandwidth.
        let memory_traffic = self.memory_traffic.take();
        measured.estimate(Metric::DramActivity, || memory_traffic);

        // The rest see only the last moment of the interval.
        let rates = || handle.utilization_rates().ok();
        measured.estimate(Metric::GraphicsActivity, || Some(rates()?.gpu.into()));
        measured.estimate(Metric::DramActivity, || Some(rates()?.memory.into()));
        measured.estimate(Metric::EncoderActivity, || {
            Some(handle.encoder_utilization().ok()?.utilization.into())
        });
        measured.estimate(Metric::DecoderActivity, || {
            Some(handle.decoder_utilization().ok()?.utilization.into())
        });
        let pcie = |direction| Some(f64::from(handle.pcie_throughput(direction).ok()?) * 1024.0);
        measured.estimate(Metric::PcieRx, || pcie(PcieUtilCounter::Receive));
        measured.estimate(Metric::PcieTx, || pcie(PcieUtilCounter::Send));
    }

    fn read_levels(&self, gpu: &mut Gpu) {
        let (handle, measured) = (&self.handle, &mut gpu.usage.measured);
        let number = |result: Result<u32, NvmlError>| result.ok().map(f64::from);
        let watts = |milliwatts| number(milliwatts).map(|milliwatts| milliwatts / 1e3);
        measured.fill(Metric::Power, || watts(handle.power_usage()));
        measured.fill(Metric::PowerLimit, || watts(handle.enforced_power_limit()));
        measured.fill(Metric::Temperature, || number(handle.temperature(TemperatureSensor::Gpu)));
        measured.fill(Metric::SmClock, || number(handle.clock_info(Clock::SM)));
        match handle.memory_info() {
            Ok(memory) => {
                gpu.device.memory_total_bytes = Some(memory.total);
                measured.fill(Metric::MemoryUsed, || Some(memory.used as f64));
            }
            Err(error) => {
                let memory = raw::memory_v1(handle);
                gpu.device.memory_total_bytes = memory.map(|memory| memory.total);
                gpu.device.unified_memory =
                    memory.is_none() && matches!(error, NvmlError::NotSupported);
                measured.estimate(Metric::MemoryUsed, || Some(memory?.used as f64));
            }
        }
    }

    fn read_counters(&mut self, measured: &mut Measured, seconds: f64) {
        let handle = &self.handle;
        let energy = self.energy_millijoules.advance(handle.total_energy_consumption().ok());
        measured.fill(Metric::Energy, || Some(energy? / 1e3));
        let directions = [Metric::NvlinkRx, Metric::NvlinkTx].into_iter().zip(&mut self.nvlink_kib);
        for ((metric, counter), total) in directions.zip(raw::nvlink_received_and_sent_kib(handle))
        {
            let kib = counter.advance(total);
            measured.fill(metric, || Some(kib? * 1024.0 / seconds));
        }
    }
}

/// SMs are busy only while a kernel runs, so the device's busy time and the sum of its processes'
/// are both upper bounds, and the estimate is the tighter. A sum of zero is no evidence: the
/// driver leaves out processes that it cannot see.
fn sm_estimate(graphics_percent: f64, processes_percent: f64) -> f64 {
    if processes_percent > 0.0 { graphics_percent.min(processes_percent) } else { graphics_percent }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sm_estimate_never_exceeds_the_busy_time() {
        assert_eq!(sm_estimate(90.0, 60.0), 60.0);
        assert_eq!(sm_estimate(90.0, 130.0), 90.0);
        assert_eq!(sm_estimate(90.0, 0.0), 90.0);
    }
}
