//! Checking fills and copies, and turning them into commands, for streams and graphs alike.

use crate::error::{Error, Result};
use crate::memory::allocation::Region;
use crate::memory::buffer::View;
use crate::traits::Command;
use crate::types::element::Plain;

/// Checks a copy and passes on its command, if it has anything to do.
pub(crate) fn copy<T: Plain>(
    device: u64,
    to: View<'_, T>,
    from: View<'_, T>,
    emit: impl FnOnce(Command<'_>) -> Result<()>,
) -> Result<()> {
    from.region.check_device(device)?;
    let (to, from) = (destination(device, to, from.len())?, from.region);
    if to.overlaps(&from) {
        return Err(Error::Overlap {
            what: "the source and the destination of the copy".into(),
            kernel: None,
        });
    }
    if to.bytes == 0 { Ok(()) } else { emit(Command::Copy { to, from }) }
}

/// Checks a fill and passes on its commands, in order.
pub(crate) fn fill<T: Plain>(
    device: u64,
    to: View<'_, T>,
    value: T,
    mut emit: impl FnMut(Command<'_>) -> Result<()>,
) -> Result<()> {
    let to = destination(device, to, to.len())?;
    if to.bytes == 0 {
        return Ok(());
    }
    let (value, size) = (bytemuck::bytes_of(&value), size_of::<T>());
    // The pattern that writes the four bytes of the view from `start`.
    let pattern = |start: usize| {
        let mut word = std::array::from_fn(|index| value[(start + index) % size]);
        word.rotate_right((to.offset as usize + start) % 4);
        word
    };
    if (0..size).all(|index| value[index] == value[(index + 4) % size]) {
        return emit(Command::Fill { to, pattern: pattern(0) });
    }
    // Devices fill with four bytes. Write one wide element, then keep doubling it.
    for start in (0..size).step_by(4) {
        let word = to.part(start as u64, (size - start).min(4) as u64);
        emit(Command::Fill { to: word, pattern: pattern(start) })?;
    }
    let mut done = size as u64;
    while done < to.bytes {
        let bytes = done.min(to.bytes - done);
        emit(Command::Copy { to: to.part(done, bytes), from: to.part(0, bytes) })?;
        done += bytes;
    }
    Ok(())
}

/// Checks that `to` is on this device and has room for exactly `len` elements.
pub(crate) fn destination<T: Plain>(
    device: u64,
    to: View<'_, T>,
    len: usize,
) -> Result<Region<'_>> {
    to.region.check_device(device)?;
    if to.len() == len {
        Ok(to.region)
    } else {
        Err(Error::LengthMismatch { to: to.len(), from: len })
    }
}
