//! Events and read-backs as futures, on an executor that is nothing but a parked thread.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use hrx::exec::Result;

use crate::{Rig, Subject, values};

cases![futures_are_woken_when_their_work_ends, an_awaited_read_times_out_and_can_be_repeated];

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

fn poll<F: Future + Unpin>(future: &mut F) -> Poll<F::Output> {
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    Pin::new(future).poll(&mut Context::from_waker(&waker))
}

/// Runs a future to its end. It hangs if the future is never woken.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    let mut future = pin!(future);
    loop {
        match poll(&mut future) {
            Poll::Ready(output) => return output,
            Poll::Pending => thread::park(),
        }
    }
}

fn futures_are_woken_when_their_work_ends(subject: &Subject) -> Result<()> {
    let x = values(1, 100);
    let prepare = |rig: &mut Rig| Ok((rig.device.stream()?, rig.stream.buffer_from(&x)?));
    let (_rig, (_other, event, reads, early)) =
        subject.while_busy(prepare, |rig, (mut other, buffer)| {
            let mut event = rig.stream.event()?;
            other.wait_for(&event)?;
            let mut reads = [rig.stream.read(&buffer)?, other.read(&buffer)?];
            let early =
                poll(&mut event).is_ready() || reads.iter_mut().any(|it| poll(it).is_ready());
            Ok((other, event, reads, early))
        })?;
    assert!(!early);
    block_on(async {
        for read in reads {
            assert_eq!(read.await?, x);
        }
        event.await
    })
}

fn an_awaited_read_times_out_and_can_be_repeated(subject: &Subject) -> Result<()> {
    let x = values(1, 100);
    let prepare = |rig: &mut Rig| rig.stream.buffer_from(&x);
    let (_rig, (mut read, first)) = subject.while_busy(prepare, |Rig { stream, .. }, buffer| {
        stream.set_timeout(Some(Duration::from_micros(500)));
        let mut read = stream.read(&buffer)?;
        let first = block_on(&mut read);
        Ok((read, first))
    })?;
    refused!(first, Timeout { .. });
    block_on(read.event().clone())?;
    assert_eq!(block_on(&mut read)?, x);
    Ok(())
}
