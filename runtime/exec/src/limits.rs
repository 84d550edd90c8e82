//! Checking a launch against a device's limits.

use crate::error::{Error, Result};
use crate::types::info::Limits;

#[inline]
pub(crate) fn within(
    what: &'static str,
    value: impl Into<u64>,
    limit: impl Into<u64>,
) -> Result<()> {
    let (value, limit) = (value.into(), limit.into());
    if value <= limit { Ok(()) } else { Err(Error::OverLimit { what, value, limit, kernel: None }) }
}

/// Checks a workgroup size against the device's limits and the kernel's own.
pub(crate) fn check_workgroup(
    size: [u32; 3],
    limits: &Limits,
    kernel_threads: Option<u32>,
) -> Result<()> {
    const AXES: [&str; 3] =
        ["the workgroup's x size", "the workgroup's y size", "the workgroup's z size"];
    for axis in 0..3 {
        within(AXES[axis], size[axis], limits.workgroup_size[axis])?;
    }
    let threads = size.iter().fold(1u64, |threads, &side| threads.saturating_mul(side.into()));
    let limit = limits.workgroup_threads.min(kernel_threads.unwrap_or(u32::MAX));
    within("the number of threads in a workgroup", threads, limit)
}

/// Checks the number of workgroups, and of threads along each axis.
#[inline]
pub fn check_grid(groups: [u32; 3], workgroup: [u32; 3], limits: &Limits) -> Result<()> {
    const AXES: [&str; 3] = ["the grid's x size", "the grid's y size", "the grid's z size"];
    for axis in 0..3 {
        let threads = u64::from(groups[axis]) * u64::from(workgroup[axis]);
        if threads == 0 {
            return Err(Error::EmptyDispatch { groups, workgroup, kernel: None });
        }
        within(AXES[axis], groups[axis], limits.groups[axis])?;
        within("the number of threads along one axis", threads, limits.axis_threads)?;
    }
    Ok(())
}
