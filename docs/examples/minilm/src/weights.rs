//! Reading tensors from a safetensors file straight into the device's memory.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use hrx::exec::{Buffer, Stream};
use safetensors::Dtype;
use safetensors::tensor::Metadata;

const MAX_HEADER_BYTES: u64 = 1 << 20;

pub struct Weights {
    file: File,
    metadata: Metadata,
    /// Where the tensors start in the file.
    start: u64,
}

impl Weights {
    pub fn open(path: &Path) -> Result<Self> {
        let (mut file, mut length) = (File::open(path)?, [0; 8]);
        file.read_exact(&mut length)?;
        let length = u64::from_le_bytes(length);
        ensure!(length <= MAX_HEADER_BYTES, "it is not a safetensors file");
        let mut header = vec![0; length as usize];
        file.read_exact(&mut header)?;
        Ok(Self { file, metadata: serde_json::from_slice(&header)?, start: 8 + length })
    }

    /// One buffer that holds these tensors in turn. Each must have this shape.
    pub fn upload(
        &mut self,
        stream: &mut Stream,
        names: &[String],
        shape: &[usize],
    ) -> Result<Buffer<f32>> {
        let len: usize = shape.iter().product();
        let buffer = stream.device().buffer(names.len() * len)?;
        for (index, name) in names.iter().enumerate() {
            let tensor = self.metadata.info(name).with_context(|| format!("it lacks {name}"))?;
            ensure!(
                tensor.dtype == Dtype::F32 && tensor.shape == shape,
                "{name} is not {shape:?} of F32"
            );
            self.file.seek(SeekFrom::Start(self.start + tensor.data_offsets.0 as u64))?;
            stream.upload_from(buffer.slice(index * len..(index + 1) * len)?, &mut self.file)?;
        }
        Ok(buffer)
    }
}
