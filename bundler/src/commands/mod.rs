//! One module for each command: its arguments, and what it prints.

mod keygen;
mod pack;
mod sign;

use hrx::internal::terminal::Outcome;

#[derive(clap::Subcommand)]
pub enum Command {
    Keygen(keygen::Args),
    Pack(pack::Args),
    Sign(sign::Args),
}

impl Command {
    pub fn run(self) -> Outcome {
        match self {
            Self::Keygen(args) => keygen::run(args),
            Self::Pack(args) => pack::run(args),
            Self::Sign(args) => sign::run(args),
        }
    }
}
