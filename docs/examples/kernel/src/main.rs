use hrx::BundleRequest;
use hrx::exec::{CompileRequest, Compiler, Device, Selector, Source, args};

const SQUARE: &str = "#version 460
layout(local_size_x = 4) in;
layout(binding = 0) buffer Values { int values[]; };
void main() { values[gl_LocalInvocationIndex] *= values[gl_LocalInvocationIndex]; }";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let pin: hrx::Pin = include_str!("../hrx.toml").parse()?;
    let bundle = BundleRequest::pinned(&pin).prepare()?;

    let device = Device::open(&bundle, Selector::GpuOrCpu)?;
    let request = CompileRequest::new(Source::new("square.comp", SQUARE), &device.info().target);
    let square = device.load(&Compiler::new(&bundle)?.compile(&request)?)?;

    let mut stream = device.stream()?;
    let values = stream.buffer_from(&[1, 2, 3, 4])?;
    // SAFETY: one workgroup touches four values, and the buffer has four.
    unsafe { stream.dispatch(&square, 1, args![&values])? };
    println!("{:?}", stream.download(&values)?);
    Ok(())
}
