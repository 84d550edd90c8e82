//! Choosing among the kernels that a bundle has for one operation.

use std::collections::BTreeSet;

use hrx_install::Bundle;

use super::{Catalog, Instance, Shape};
use crate::artifact::Request;
use crate::error::{Error, Result};
use crate::types::grid::Grid;
use crate::types::info::DeviceInfo;

/// The kernel that a bundle has for an operation on one device.
///
/// All variants of an operation take the same arguments. Those of the `portable` bundle are in
/// `docs/matrix-kernels.md`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Variant {
    /// Its name, such as `attention-khr`.
    pub name: String,
    /// What to compile. Shapes with equal requests can share one [`Kernel`](crate::Kernel).
    pub request: Request,
    /// The grid to launch it with.
    pub grid: Grid,
}

impl Variant {
    /// Picks the best of the bundle's kernels for `operation` that the device can run at this
    /// shape, judging by the features, limits and matrix shapes that the device reports.
    ///
    /// # Errors
    ///
    /// [`Error::Unsupported`] if the bundle lacks the operation, or no variant fits; it then says
    /// why each was passed over. [`Error::InvalidSetting`] if `shape` does not
    /// name exactly the operation's dimensions.
    pub fn select(
        bundle: &Bundle,
        device: &DeviceInfo,
        operation: &str,
        shape: &[(&str, u64)],
    ) -> Result<Self> {
        let catalog = Catalog::in_directory(bundle.path())?;
        let shape: Shape = shape.iter().map(|&(name, size)| (name.to_owned(), size)).collect();
        let sizes: Vec<_> = shape.iter().map(|(name, size)| format!("{name}={size}")).collect();
        let (mut operations, mut reasons) = (BTreeSet::new(), String::new());
        if let Some(catalog) = &catalog {
            if let Some(dimensions) = catalog.operations.get(operation)
                && BTreeSet::from_iter(dimensions) != shape.keys().collect()
            {
                return Err(Error::InvalidSetting {
                    name: format!("the shape of {operation}"),
                    value: sizes.join(","),
                    reason: format!("its dimensions are {}", dimensions.join(", ")),
                });
            }
            operations.extend(catalog.operations.keys());
            let mut second_best = None;
            for entry in &catalog.entries {
                if entry.operation.as_deref() != Some(operation) {
                    continue;
                }
                let instance = Instance::new(catalog, entry, shape.clone()).on(device);
                match instance.supports(device)? {
                    Ok(()) if instance.is_best()? => return Self::of(&instance, device),
                    Ok(()) => second_best = second_best.or(Some(instance)),
                    Err(reason) => {
                        log::debug!("passing over {}: {reason}", entry.name);
                        reasons += &format!("\n  {}: {reason}", entry.name);
                    }
                }
            }
            if let Some(instance) = second_best {
                return Self::of(&instance, device);
            }
        }
        Err(if reasons.is_empty() {
            Error::Unsupported {
                what: format!("the operation {operation:?}"),
                by: format!(
                    "the bundle {}, which has {:?}",
                    bundle.name(),
                    Vec::from_iter(operations)
                ),
            }
        } else {
            Error::Unsupported {
                what: format!("{operation} with {}", sizes.join(",")),
                by: format!("any variant on {}:{reasons}", device.name),
            }
        })
    }

    fn of(instance: &Instance<'_>, device: &DeviceInfo) -> Result<Self> {
        let target = instance.target(device).expect("a supported kernel has a target");
        Ok(Self {
            name: instance.entry.name.clone(),
            request: instance.request(target)?.device(device),
            grid: instance.grid()?.ok_or_else(|| instance.invalid("a variant needs a grid"))?,
        })
    }
}
