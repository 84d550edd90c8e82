//! The commands that compile and run kernels.

#[derive(clap::Subcommand)]
pub enum Command {}

pub fn run(command: Command, context: &crate::Context) -> crate::Outcome {
    context.bundle()?;
    match command {}
}

pub fn device_summaries(_: &hrx::Bundle) -> Result<Vec<String>, Box<dyn std::error::Error>> {
    Ok(Vec::new())
}
