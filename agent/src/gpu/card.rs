//! One physical GPU: which NVML call answers for which metric.

use std::time::Instant;

use gpuherd_protocol::{Device, Metric};
use nvml_wrapper::Nvml;
use nvml_wrapper::bitmasks::device::ThrottleReasons as Reason;
use nvml_wrapper::enum_wrappers::device::{
    Clock, EccCounter, MemoryError, PcieUtilCounter, Sampling, TemperatureSensor,
};
use nvml_wrapper::error::NvmlError;

use super::buffered::BufferedMean;
use super::gpm::Gpm;
use super::processes::ProcessMeter;
use super::{Counter, GpuReading, Measured, Survey, nvlink, problem};

const THROTTLES: [(Metric, Reason); 4] = [
    (Metric::ThrottledByPower, Reason::SW_POWER_CAP),
    (Metric::ThrottledByHeat, Reason::SW_THERMAL_SLOWDOWN.union(Reason::HW_THERMAL_SLOWDOWN)),
    (Metric::ThrottledByHardware, Reason::HW_SLOWDOWN.union(Reason::HW_POWER_BRAKE_SLOWDOWN)),
    (
        Metric::ThrottledBySettings,
        Reason::APPLICATIONS_CLOCKS_SETTING
            .union(Reason::SYNC_BOOST)
            .union(Reason::DISPLAY_CLOCK_SETTING),
    ),
];

const ECC: [(MemoryError, Metric, Metric); 2] = [
    (MemoryError::Corrected, Metric::EccCorrected, Metric::EccCorrectedLifetime),
    (MemoryError::Uncorrected, Metric::EccUncorrected, Metric::EccUncorrectedLifetime),
];

pub struct Card<'nvml> {
    handle: nvml_wrapper::Device<'nvml>,
    device: Device,
    gpm: Gpm<'nvml>,
    graphics: BufferedMean,
    memory_traffic: BufferedMean,
    encoder: BufferedMean,
    decoder: BufferedMean,
    processes: ProcessMeter,
    energy_millijoules: Counter,
    ecc_errors: [Counter; 2],
    nvlink_kib: [Counter; 2],
    counted_at: Instant,
}

impl<'nvml> Card<'nvml> {
    pub fn open(nvml: &'nvml Nvml, index: u32) -> Result<Self, NvmlError> {
        let handle = nvml.device_by_index(index)?;
        let device = Device {
            uuid: handle.uuid()?,
            index: index as u16,
            model: handle.name()?,
            memory_total_bytes: handle.memory_info().ok().map(|memory| memory.total),
            core_count: handle.num_cores().ok(),
            nvlink_group: None,
        };
        let mut card = Self {
            gpm: Gpm::start(&handle),
            graphics: BufferedMean::new(Sampling::GpuUtilization),
            memory_traffic: BufferedMean::new(Sampling::MemoryUtilization),
            encoder: BufferedMean::new(Sampling::EncoderUtilization),
            decoder: BufferedMean::new(Sampling::DecoderUtilization),
            processes: ProcessMeter::new(),
            energy_millijoules: Counter::default(),
            ecc_errors: Default::default(),
            nvlink_kib: Default::default(),
            counted_at: Instant::now(),
            handle,
            device,
        };
        card.read_counters(&mut Measured::default());
        Ok(card)
    }

    pub fn drain_buffers(&mut self) {
        for mean in
            [&mut self.graphics, &mut self.memory_traffic, &mut self.encoder, &mut self.decoder]
        {
            mean.drain(&self.handle);
        }
    }

    /// A card that does not answer is left out: it is neither free nor idle, only unreported.
    pub fn read(&mut self, survey: &mut Survey) -> Result<(), NvmlError> {
        let mut measured = Measured { readings: self.gpm.read(&self.handle), ..Default::default() };
        self.read_activity(&mut measured);
        self.read_levels(&mut measured);
        self.read_counters(&mut measured);
        let processes = match self.processes.read(&self.handle) {
            Ok(processes) => processes,
            Err(error) if measured.readings.is_empty() => return Err(error),
            Err(error) => {
                let message = format!(
                    "GPU {} does not list its processes ({error}), so its idle time shows as \
                     unallocated; run the agent as root in the host's PID namespace",
                    self.device.index
                );
                survey.problems.push(problem("processes_hidden", message));
                Default::default()
            }
        };
        let by_process = processes.values().filter_map(|own| own.get(Metric::GraphicsActivity));
        let graphics = measured.readings.get(Metric::GraphicsActivity);
        measured.estimate(Metric::SmActivity, || Some(sm_estimate(graphics?, by_process.sum())));
        survey.gpus.push(GpuReading { device: self.device.clone(), measured, processes });
        Ok(())
    }

    fn read_activity(&mut self, measured: &mut Measured) {
        self.drain_buffers();
        let handle = &self.handle;
        for (metric, mean) in [
            (Metric::GraphicsActivity, self.graphics.take()),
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

    fn read_levels(&self, measured: &mut Measured) {
        let (handle, readings) = (&self.handle, &mut measured.readings);
        let number = |result: Result<u32, NvmlError>| result.ok().map(f64::from);
        let watts = |milliwatts| number(milliwatts).map(|milliwatts| milliwatts / 1e3);
        readings.set(Metric::MemoryUsed, handle.memory_info().ok().map(|info| info.used as f64));
        readings.set(Metric::Power, watts(handle.power_usage()));
        readings.set(Metric::PowerLimit, watts(handle.enforced_power_limit()));
        readings.set(Metric::Temperature, number(handle.temperature(TemperatureSensor::Gpu)));
        readings.set(Metric::SmClock, number(handle.clock_info(Clock::SM)));
        if let Ok(active) = handle.current_throttle_reasons() {
            for (metric, reasons) in THROTTLES {
                readings.set(metric, if active.intersects(reasons) { 100.0 } else { 0.0 });
            }
        }
    }

    fn read_counters(&mut self, measured: &mut Measured) {
        let handle = &self.handle;
        let seconds = std::mem::replace(&mut self.counted_at, Instant::now()).elapsed();
        let energy = self.energy_millijoules.advance(handle.total_energy_consumption().ok());
        measured.readings.set(Metric::Energy, energy.map(|millijoules| millijoules / 1e3));
        for ((kind, new, lifetime), counter) in ECC.into_iter().zip(&mut self.ecc_errors) {
            let total = |period| handle.total_ecc_errors(kind, period).ok();
            measured.readings.set(new, counter.advance(total(EccCounter::Volatile)));
            measured.readings.set(lifetime, total(EccCounter::Aggregate).map(|n| n as f64));
        }
        let directions = [Metric::NvlinkRx, Metric::NvlinkTx].into_iter().zip(&mut self.nvlink_kib);
        for ((metric, counter), total) in directions.zip(nvlink::received_and_sent_kib(handle)) {
            let kib = counter.advance(total);
            measured.fill(metric, || Some(kib? * 1024.0 / seconds.as_secs_f64()));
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
