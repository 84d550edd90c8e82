//! SDMA packets. hrx sends none; the peer's copies and fills do.

use std::sync::atomic::Ordering::*;

use crate::abi::{MEMORY_ACCESS_READ, MEMORY_ADDRESS_GPU};
use crate::queue::Queue;
use crate::space::{Bus, address};
use crate::world::Outcome;

/// Runs one packet. Here the indices count bytes, and the doorbell repeats the write index.
pub fn step(queue: &Queue, bell: u64) -> Outcome<bool> {
    let read = queue.read.0.load(Relaxed);
    ensure!(bell <= queue.write.0.load(Acquire), "wrong doorbell: {bell} is past the write index");
    if read >= bell {
        return Ok(false);
    }
    let words: [u32; 7] = std::array::from_fn(|i| queue.word(read / 4 + i as u64).load(Relaxed));
    let mut bus = Bus::new(queue.device_id, MEMORY_ADDRESS_GPU);
    let mut len = match words[0] & 0xffff {
        0 => 1,
        1 => {
            let bytes =
                bus.read(address(&words[3..]), u64::from(words[1]) + 1, MEMORY_ACCESS_READ)?;
            bus.write(address(&words[5..]), &bytes)?;
            7
        }
        5 => 4,
        11 => {
            bus.write(
                address(&words[1..]),
                &words[3].to_le_bytes().repeat((words[4] as usize + 1) / 4),
            )?;
            5
        }
        other => return Err(misuse!("SDMA opcode {other:#x} is not modelled")),
    };
    // The peer destroys a queue as soon as it sees a fence, so the padding after one goes first.
    while read + len * 4 < bell && queue.word(read / 4 + len).load(Relaxed) == 0 {
        len += 1;
    }
    queue.read.0.store(read + len * 4, Release);
    if words[0] & 0xffff == 5 {
        bus.write(address(&words[1..]), &words[3].to_le_bytes())?;
    }
    Ok(true)
}
