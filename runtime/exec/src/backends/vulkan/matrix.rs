//! The shapes of cooperative matrix that a device multiplies.

use std::ffi::c_void;
use std::ptr;

use ash::vk;

use super::Checked;
use super::extensions::{COOPERATIVE_MATRIX, COOPERATIVE_MATRIX_2};
use super::features::Features;
use crate::error::Result;
use crate::types::element::ElementType;
use crate::types::info::MatrixShape;

/// `VkCooperativeMatrixFlexibleDimensionsPropertiesNV`, which is newer than `ash`.
#[derive(Clone, Copy)]
#[repr(C)]
struct FlexibleDimensions {
    s_type: vk::StructureType,
    p_next: *mut c_void,
    granularity: [u32; 3],
    types: [vk::ComponentTypeKHR; 4],
    saturating_accumulation: vk::Bool32,
    scope: vk::ScopeKHR,
    workgroup_invocations: u32,
}

type GetFlexibleDimensions =
    unsafe extern "system" fn(vk::PhysicalDevice, *mut u32, *mut FlexibleDimensions) -> vk::Result;

/// Leaves out the shapes that saturate, and those with a type that [`ElementType`] lacks.
pub(super) fn shapes(
    entry: &ash::Entry,
    instance: &ash::Instance,
    physical: vk::PhysicalDevice,
    features: &Features,
) -> Result<Vec<MatrixShape>> {
    let mut shapes = Vec::new();
    if !features.has(COOPERATIVE_MATRIX, 0) {
        return Ok(shapes);
    }
    let api = ash::khr::cooperative_matrix::Instance::new(entry, instance);
    // SAFETY: the device is this instance's, and has the extension.
    let fixed = unsafe { api.get_physical_device_cooperative_matrix_properties(physical) }
        .called("vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR")?;
    for each in fixed {
        if each.scope == vk::ScopeKHR::SUBGROUP && each.saturating_accumulation == vk::FALSE {
            let types = [each.a_type, each.b_type, each.c_type, each.result_type];
            shapes.extend(shape([each.m_size, each.n_size, each.k_size], types, None));
        }
    }
    // The first two members are workgroup scope and flexible dimensions.
    if features.has(COOPERATIVE_MATRIX_2, 0) && features.has(COOPERATIVE_MATRIX_2, 1) {
        for each in flexible_dimensions(entry, instance, physical)? {
            if each.scope == vk::ScopeKHR::WORKGROUP && each.saturating_accumulation == vk::FALSE {
                shapes.extend(shape(
                    each.granularity,
                    each.types,
                    Some(each.workgroup_invocations),
                ));
            }
        }
    }
    Ok(shapes)
}

fn flexible_dimensions(
    entry: &ash::Entry,
    instance: &ash::Instance,
    physical: vk::PhysicalDevice,
) -> Result<Vec<FlexibleDimensions>> {
    const CALL: &str = "vkGetPhysicalDeviceCooperativeMatrixFlexibleDimensionsPropertiesNV";
    let name = c"vkGetPhysicalDeviceCooperativeMatrixFlexibleDimensionsPropertiesNV";
    // SAFETY: the instance is alive, and this is the function's type in the specification.
    let get: Option<GetFlexibleDimensions> = unsafe {
        std::mem::transmute(entry.get_instance_proc_addr(instance.handle(), name.as_ptr()))
    };
    let Some(get) = get else {
        log::debug!("the Vulkan loader has no {CALL}, so workgroup matrices are not listed");
        return Ok(Vec::new());
    };
    let mut count = 0;
    // SAFETY: the device has the extension. With no array, this gives the count.
    unsafe { get(physical, &mut count, ptr::null_mut()) }.result().called(CALL)?;
    let blank = FlexibleDimensions {
        s_type: vk::StructureType::from_raw(1_000_593_001),
        p_next: ptr::null_mut(),
        granularity: [0; 3],
        types: Default::default(),
        saturating_accumulation: vk::FALSE,
        scope: Default::default(),
        workgroup_invocations: 0,
    };
    let mut all = vec![blank; count as usize];
    // SAFETY: the array has `count` structures.
    unsafe { get(physical, &mut count, all.as_mut_ptr()) }.result().called(CALL)?;
    all.truncate(count as usize);
    Ok(all)
}

fn shape(
    [m, n, k]: [u32; 3],
    types: [vk::ComponentTypeKHR; 4],
    workgroup_threads: Option<u32>,
) -> Option<MatrixShape> {
    let [a, b, c, result] = types.map(element);
    Some(MatrixShape { m, n, k, a: a?, b: b?, c: c?, result: result?, workgroup_threads })
}

fn element(component: vk::ComponentTypeKHR) -> Option<ElementType> {
    const BFLOAT16: vk::ComponentTypeKHR = vk::ComponentTypeKHR::from_raw(1_000_141_000);
    Some(match component {
        vk::ComponentTypeKHR::FLOAT16 => ElementType::F16,
        BFLOAT16 => ElementType::Bf16,
        vk::ComponentTypeKHR::FLOAT32 => ElementType::F32,
        vk::ComponentTypeKHR::FLOAT64 => ElementType::F64,
        vk::ComponentTypeKHR::SINT8 => ElementType::I8,
        vk::ComponentTypeKHR::SINT16 => ElementType::I16,
        vk::ComponentTypeKHR::SINT32 => ElementType::I32,
        vk::ComponentTypeKHR::SINT64 => ElementType::I64,
        vk::ComponentTypeKHR::UINT8 => ElementType::U8,
        vk::ComponentTypeKHR::UINT16 => ElementType::U16,
        vk::ComponentTypeKHR::UINT32 => ElementType::U32,
        vk::ComponentTypeKHR::UINT64 => ElementType::U64,
        _ => return None,
    })
}
