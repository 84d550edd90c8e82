//! The work through `hrx::exec`.

use hrx::exec::{Artifact, Buffer, Device, Graph, Kernel, Stream, args};

use crate::{Arm, BATCH, NODES, Result, THREADS, UPLOAD_BYTES, VALUES};

pub struct Ours {
    stream: Stream,
    kernel: Kernel,
    values: Buffer<u32>,
    large: Buffer<u32>,
    /// Chained, and independent.
    graphs: [Graph; 2],
}

impl Ours {
    pub fn new(device: &Device, artifact: &Artifact) -> Result<Self> {
        let (mut stream, kernel) = (device.stream()?, device.load(artifact)?);
        let values = stream.buffer_from(&[0u32; VALUES])?;
        let graph = |step: u32| -> Result<Graph> {
            let mut graph = device.graph();
            for node in 0..NODES {
                let slice = values.slice((node * step) as usize..)?.slice(..THREADS as usize)?;
                // SAFETY: one workgroup touches one slice.
                unsafe { graph.dispatch(&kernel, 1, args![slice, 0u32, node]) }?;
            }
            Ok(graph.finish()?)
        };
        let graphs = [graph(0)?, graph(THREADS)?];
        Ok(Self { stream, kernel, values, large: device.buffer(UPLOAD_BYTES / 4)?, graphs })
    }
}

impl Arm for Ours {
    fn record(&mut self) -> Result {
        for amount in 0..BATCH {
            // SAFETY: one workgroup touches the first slice.
            unsafe { self.stream.dispatch(&self.kernel, 1, args![&self.values, 0u32, amount]) }?;
        }
        Ok(())
    }

    fn submit(&mut self) -> Result {
        Ok(self.stream.flush()?)
    }

    fn wait(&mut self) -> Result {
        Ok(self.stream.synchronize()?)
    }

    fn replay(&mut self, independent: bool) -> Result {
        Ok(self.stream.launch(&self.graphs[usize::from(independent)])?)
    }

    fn upload(&mut self, words: &[u32]) -> Result {
        Ok(self.stream.upload(&self.large, words)?)
    }

    fn values(&mut self) -> Result<Vec<u32>> {
        Ok(self.stream.download(&self.values)?)
    }

    fn uploaded(&mut self) -> Result<Vec<u32>> {
        Ok(self.stream.download(&self.large)?)
    }
}
