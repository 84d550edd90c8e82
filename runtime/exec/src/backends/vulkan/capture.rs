//! A pipeline's statistics and listings, through `VK_KHR_pipeline_executable_properties`.

use std::sync::Arc;

use ash::khr::pipeline_executable_properties as executables;
use ash::vk;

use super::Checked;
use super::adapter::text;
use super::gpu::Gpu;
use super::pipeline::Pipeline;
use crate::artifact::Artifact;
use crate::artifact::Capture;
use crate::error::{Error, Result};

const LISTINGS: &str = "vkGetPipelineExecutableInternalRepresentationsKHR";

pub(super) fn capture(gpu: &Arc<Gpu>, artifact: &Artifact) -> Result<Capture> {
    let unsupported = || Error::Unsupported {
        what: "VK_KHR_pipeline_executable_properties".into(),
        by: gpu.adapter.info.name.clone(),
    };
    let api = gpu.executables.as_ref().ok_or_else(unsupported)?;
    let flags = vk::PipelineCreateFlags::CAPTURE_STATISTICS_KHR
        | vk::PipelineCreateFlags::CAPTURE_INTERNAL_REPRESENTATIONS_KHR;
    let (kernel, _) = Pipeline::with_flags(gpu, artifact, flags)?;
    let whole = vk::PipelineInfoKHR::default().pipeline(kernel.pipeline);
    // SAFETY: the feature is enabled, and the pipeline is alive.
    let all = unsafe { api.get_pipeline_executable_properties(&whole) }
        .called("vkGetPipelineExecutablePropertiesKHR")?;
    // A compute pipeline is one executable.
    let subgroup_size = all.first().ok_or_else(unsupported)?.subgroup_size;
    let first = vk::PipelineExecutableInfoKHR::default().pipeline(kernel.pipeline);

    // SAFETY: that executable exists, and the pipeline was made to keep its statistics.
    let statistics = unsafe { api.get_pipeline_executable_statistics(&first) }
        .called("vkGetPipelineExecutableStatisticsKHR")?;
    let statistics = statistics.iter().map(|statistic| {
        use vk::PipelineExecutableStatisticFormatKHR as Format;
        // SAFETY: the format says which member is set, and any bits are valid for each.
        let value = unsafe {
            match statistic.format {
                Format::BOOL32 => (statistic.value.b32 != 0).into(),
                Format::INT64 => statistic.value.i64.into(),
                Format::FLOAT64 => statistic.value.f64.into(),
                _ => statistic.value.u64.into(),
            }
        };
        (text(statistic.name_as_c_str()), value)
    });
    Ok(Capture {
        subgroup_size,
        statistics: statistics.collect(),
        listings: listings(api, &first)?,
    })
}

fn listings(
    api: &executables::Device,
    executable: &vk::PipelineExecutableInfoKHR<'_>,
) -> Result<Vec<(String, String)>> {
    // SAFETY: the pipeline was made to keep its listings. With no buffers, this gives their sizes.
    let mut found = unsafe { api.get_pipeline_executable_internal_representations(executable) }
        .called(LISTINGS)?;
    if found.is_empty() {
        return Ok(Vec::new());
    }
    let mut buffers: Vec<_> = found.iter().map(|each| vec![0u8; each.data_size]).collect();
    for (each, buffer) in found.iter_mut().zip(&mut buffers) {
        each.p_data = buffer.as_mut_ptr().cast();
    }
    let (fill, mut count) =
        (api.fp().get_pipeline_executable_internal_representations_khr, found.len() as u32);
    // SAFETY: there are `count` structures, each pointing at as many bytes as it says.
    unsafe { fill(api.device(), executable, &mut count, found.as_mut_ptr()) }
        .result()
        .called(LISTINGS)?;
    let texts = found.iter().zip(&buffers).filter(|(each, _)| each.is_text != 0);
    Ok(texts
        .map(|(each, bytes)| {
            let listing = String::from_utf8_lossy(bytes).trim_end_matches('\0').to_owned();
            (text(each.name_as_c_str()), listing)
        })
        .collect())
}
