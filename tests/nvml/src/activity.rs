//! Three ways to ask how busy a device is: the last moment, the driver's buffers, and GPM.

use std::ffi::c_uint;

use nvml_wrapper_sys::bindings::{
    self as nvml, nvmlGpmMetricsGet_t, nvmlGpmSupport_t, nvmlSample_t, nvmlUtilization_t,
    nvmlValue_t,
};

use crate::call::{
    INVALID_ARGUMENT, NOT_FOUND, NOT_SUPPORTED, Outcome, Status, answer, write, write_list,
};
use crate::device::NVLINK_MIB_PER_SECOND;
use crate::scenario::{Gpu, Handle, now_micros};

const TICKS_PER_SECOND: u64 = 5;
const TICK_MICROS: u64 = 1_000_000 / TICKS_PER_SECOND;
/// The driver's buffers are rings.
const BUFFERED_TICKS: u64 = 70;
/// At full load.
const PCIE_RX_MIB_PER_SECOND: f64 = 2_000.0;
const PCIE_TX_MIB_PER_SECOND: f64 = 200.0;

fn memory_percent(gpu: &Gpu) -> u32 {
    gpu.busy_percent / 2
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetUtilizationRates(
    device: Handle,
    rates: Option<&mut nvmlUtilization_t>,
) -> Status {
    answer(|| {
        let card = device.whole_gpu()?;
        let [gpu, memory] = [card.busy_percent, memory_percent(&card)].map(|p| card.last_moment(p));
        write(rates, nvmlUtilization_t { gpu, memory })
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetEncoderUtilization(
    device: Handle,
    percent: Option<&mut c_uint>,
    period_micros: Option<&mut c_uint>,
) -> Status {
    answer(|| {
        write(percent, device.gpu()?.encoder_percent)?;
        write(period_micros, TICK_MICROS as c_uint)
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetDecoderUtilization(
    device: Handle,
    percent: Option<&mut c_uint>,
    period_micros: Option<&mut c_uint>,
) -> Status {
    answer(|| {
        write(percent, device.gpu().map(|_| 0)?)?;
        write(period_micros, TICK_MICROS as c_uint)
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetPcieThroughput(
    device: Handle,
    counter: c_uint,
    kib_per_second: Option<&mut c_uint>,
) -> Status {
    let sending = counter == nvml::nvmlPcieUtilCounter_enum_NVML_PCIE_UTIL_TX_BYTES;
    let top = if sending { PCIE_TX_MIB_PER_SECOND } else { PCIE_RX_MIB_PER_SECOND };
    answer(|| write(kib_per_second, device.gpu()?.between([0.0, top * 1024.0]) as c_uint))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetSamples(
    device: Handle,
    kind: c_uint,
    since_micros: u64,
    value_type: Option<&mut c_uint>,
    count: Option<&mut c_uint>,
    buffer: *mut nvmlSample_t,
) -> Status {
    answer(|| {
        let samples = buffered(&device.whole_gpu()?, kind, since_micros)?;
        write(value_type, nvml::nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_INT)?;
        // Unlike other lists, this one answers a question of size with its capacity.
        if buffer.is_null() {
            return write(count, BUFFERED_TICKS as c_uint);
        }
        if samples.is_empty() {
            return Err(NOT_FOUND);
        }
        // SAFETY: the caller gives room for `count` samples.
        unsafe { write_list(buffer, count, &samples) }
    })
}

fn buffered(gpu: &Gpu, kind: c_uint, since_micros: u64) -> Outcome<Vec<nvmlSample_t>> {
    let mean = match kind {
        nvml::nvmlSamplingType_enum_NVML_GPU_UTILIZATION_SAMPLES => gpu.busy_percent,
        nvml::nvmlSamplingType_enum_NVML_MEMORY_UTILIZATION_SAMPLES => memory_percent(gpu),
        nvml::nvmlSamplingType_enum_NVML_ENC_UTILIZATION_SAMPLES => gpu.encoder_percent,
        nvml::nvmlSamplingType_enum_NVML_DEC_UTILIZATION_SAMPLES => 0,
        _ => return Err(NOT_SUPPORTED),
    };
    let newest = now_micros() / TICK_MICROS;
    let oldest = (since_micros / TICK_MICROS).max(newest - BUFFERED_TICKS) + 1;
    let sample = |tick: u64| {
        let in_burst = tick % TICKS_PER_SECOND == 3;
        let burst = if in_burst { mean * TICKS_PER_SECOND as u32 } else { 0 };
        let sampleValue = nvmlValue_t { uiVal: if gpu.bursty { burst } else { mean } };
        nvmlSample_t { timeStamp: tick * TICK_MICROS, sampleValue }
    };
    Ok((oldest..=newest).map(sample).collect())
}

/// A GPM sample is opaque to callers. Here it only remembers its device.
type GpmSample = Option<Handle>;

#[unsafe(no_mangle)]
extern "C" fn nvmlGpmQueryDeviceSupport(
    device: Handle,
    support: Option<&mut nvmlGpmSupport_t>,
) -> Status {
    let supported = support.map(|support| &mut support.isSupportedDevice);
    answer(|| write(supported, device.gpu()?.model.spec().gpm.into()))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlGpmSampleAlloc(sample: Option<&mut *mut GpmSample>) -> Status {
    answer(|| write(sample, Box::into_raw(Box::new(None))))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlGpmSampleFree(sample: Option<Box<GpmSample>>) -> Status {
    answer(|| sample.map(drop).ok_or(INVALID_ARGUMENT))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlGpmSampleGet(device: Handle, sample: Option<&mut GpmSample>) -> Status {
    answer(|| match device.gpu()?.model.spec().gpm {
        true => write(sample, Some(device)),
        false => Err(NOT_SUPPORTED),
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvmlGpmMigSampleGet(
    device: Handle,
    instance_id: c_uint,
    sample: Option<&mut GpmSample>,
) -> Status {
    let mut slices = (0..crate::mig::UNITS as usize).map(|index| device.of_slice(index));
    let found = slices.find(|own| own.slice().is_ok_and(|slice| slice.instance_id == instance_id));
    found.map_or(INVALID_ARGUMENT, |slice| nvmlGpmSampleGet(slice, sample))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlGpmMetricsGet(request: Option<&mut nvmlGpmMetricsGet_t>) -> Status {
    answer(|| {
        let request = request.ok_or(INVALID_ARGUMENT)?;
        // SAFETY: the caller gives a sample from `nvmlGpmSampleAlloc` that it has not freed.
        let sample = unsafe { request.sample2.cast::<GpmSample>().as_ref() };
        let gpu = sample.copied().flatten().ok_or(INVALID_ARGUMENT)?.gpu()?;
        for metric in request.metrics.iter_mut().take(request.numMetrics as usize) {
            let value = gpm_value(&gpu, metric.metricId);
            metric.nvmlReturn = answer(|| write(Some(&mut metric.value), value?));
        }
        Ok(())
    })
}

fn gpm_value(gpu: &Gpu, id: c_uint) -> Outcome<f64> {
    let at_load = |top: f64| gpu.between([0.0, top]);
    Ok(match id {
        _ if gpu.gpm_stuck => 0.0,
        nvml::nvmlGpmMetricId_t_NVML_GPM_METRIC_GRAPHICS_UTIL => gpu.busy_percent.into(),
        nvml::nvmlGpmMetricId_t_NVML_GPM_METRIC_SM_UTIL => gpu.sm_percent,
        nvml::nvmlGpmMetricId_t_NVML_GPM_METRIC_SM_OCCUPANCY => gpu.sm_percent * 0.5,
        nvml::nvmlGpmMetricId_t_NVML_GPM_METRIC_ANY_TENSOR_UTIL => gpu.sm_percent * 0.75,
        nvml::nvmlGpmMetricId_t_NVML_GPM_METRIC_FP64_UTIL => 0.0,
        nvml::nvmlGpmMetricId_t_NVML_GPM_METRIC_FP32_UTIL => gpu.sm_percent * 0.1,
        nvml::nvmlGpmMetricId_t_NVML_GPM_METRIC_FP16_UTIL => gpu.sm_percent * 0.05,
        nvml::nvmlGpmMetricId_t_NVML_GPM_METRIC_DRAM_BW_UTIL => at_load(40.0),
        nvml::nvmlGpmMetricId_t_NVML_GPM_METRIC_PCIE_RX_PER_SEC => at_load(PCIE_RX_MIB_PER_SECOND),
        nvml::nvmlGpmMetricId_t_NVML_GPM_METRIC_PCIE_TX_PER_SEC => at_load(PCIE_TX_MIB_PER_SECOND),
        nvml::nvmlGpmMetricId_t_NVML_GPM_METRIC_NVLINK_TOTAL_RX_PER_SEC
        | nvml::nvmlGpmMetricId_t_NVML_GPM_METRIC_NVLINK_TOTAL_TX_PER_SEC => {
            at_load(NVLINK_MIB_PER_SECOND * f64::from(gpu.model.spec().nvlinks))
        }
        _ => return Err(NOT_SUPPORTED),
    })
}
