//! Packets for which a ring has no room yet.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use super::Gpu;
use super::packet::Packet;
use super::ring::Producer;
use crate::backends::amdf::worker::Worker;
use crate::error::Result;

/// Writes packets as the ring makes room, and returns those left when a wait for room times out.
#[inline(always)]
pub fn publish<'a>(
    gpu: &Gpu,
    producer: &mut Producer,
    packets: &'a [Packet],
    timeout: Option<Duration>,
) -> Result<&'a [Packet]> {
    let mut rest = producer.publish(packets);
    while !rest.is_empty() && gpu.wait_until(timeout, || producer.room(1) > 0)? {
        rest = producer.publish(rest);
    }
    Ok(rest)
}

/// A thread that writes a stream's packets, in order, once its caller has stopped waiting for room.
/// The limit on a stream's unfinished submissions bounds how many it holds.
pub struct Backlog {
    worker: Worker<(Producer, Vec<Packet>)>,
    unwritten: Arc<AtomicUsize>,
}

impl Backlog {
    #[cold]
    pub fn new(gpu: &Arc<Gpu>) -> Result<Self> {
        let unwritten = Arc::new(AtomicUsize::new(0));
        let (gpu, loss, count) = (gpu.clone(), gpu.loss.clone(), unwritten.clone());
        let worker =
            Worker::spawn("hrx-ring", loss, move |(mut producer, packets): (_, Vec<_>)| {
                publish(&gpu, &mut producer, &packets, None)?;
                count.fetch_sub(packets.len(), Ordering::Release);
                Ok(())
            })?;
        Ok(Self { worker, unwritten })
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.unwritten.load(Ordering::Acquire) == 0
    }

    /// Takes packets that come next in the producer's ring. All later ones must come here too,
    /// until this is empty.
    #[cold]
    pub fn push(&self, producer: &mut Producer, packets: &[Packet]) {
        log::debug!("a GPU queue is full, so a thread will write {} packets", packets.len());
        self.unwritten.fetch_add(packets.len(), Ordering::Relaxed);
        self.worker.send((producer.delegate(packets.len()), packets.to_vec()));
    }
}
