//! A thread that does the host's part of a stream's work, in order.

use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use super::buffer::Loss;
use crate::error::{Error, Result};

pub struct Worker<T>(Option<(mpsc::Sender<T>, JoinHandle<()>)>);

impl<T: Send + 'static> Worker<T> {
    /// The first job that fails is recorded in `loss`, and no later one runs.
    pub fn spawn(
        name: &str,
        loss: Arc<Loss>,
        mut work: impl FnMut(T) -> Result<()> + Send + 'static,
    ) -> Result<Self> {
        let (sender, jobs) = mpsc::channel();
        let run = move || {
            if let Err(error) = jobs.iter().try_for_each(&mut work) {
                loss.record(&error);
            }
        };
        let thread = thread::Builder::new().name(name.into()).spawn(run);
        let thread = thread.map_err(|error| Error::Driver {
            call: "starting a thread",
            status: error.to_string(),
        })?;
        Ok(Self(Some((sender, thread))))
    }

    pub fn send(&self, job: T) {
        if let Some((sender, _)) = &self.0
            && sender.send(job).is_err()
        {
            log::debug!("dropping work for a device that is lost; the next wait says why");
        }
    }
}

/// A queue is dropped only once its work has finished, so the thread ends at once.
impl<T> Drop for Worker<T> {
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.0.take() {
            drop(sender);
            if thread.join().is_err() {
                log::debug!("the NPU's thread had panicked");
            }
        }
    }
}
