//! One module for each command: its arguments, and what it prints.

mod build;
mod diff;
mod edit;
mod fetch;
mod init;
mod keygen;
mod lock;
mod notices;
mod options;
mod pack;
mod probe;
mod publish;
mod qualify;
mod rebuild;
mod sign;
mod sources;

use hrx_tools::terminal::Outcome;

#[derive(clap::Subcommand)]
pub enum Command {
    Init(init::Args),
    Keygen(keygen::Args),
    Lock(lock::Args),
    Fetch(fetch::Args),
    Edit(edit::Args),
    Build(build::Args),
    Pack(pack::Args),
    Sign(sign::Args),
    Publish(publish::PublishArgs),
    Withdraw(publish::WithdrawArgs),
    Keys(publish::KeysArgs),
    Sources(sources::Args),
    Rebuild(rebuild::Args),
    Diff(diff::Args),
    Notices(notices::Args),
    Probe(probe::Args),
    Qualify(qualify::Args),
    #[command(name = crate::probe::worker::COMMAND, hide = true)]
    ProbeWorker(probe::WorkerArgs),
    #[command(name = crate::qualify::required::COMMAND, hide = true)]
    Case(qualify::CaseArgs),
    #[command(flatten)]
    Manual(hrx_tools::manual::Manual),
}

impl Command {
    pub fn run(self) -> Outcome {
        match self {
            Self::Init(args) => init::run(args),
            Self::Keygen(args) => keygen::run(args),
            Self::Lock(args) => lock::run(args),
            Self::Fetch(args) => fetch::run(args),
            Self::Edit(args) => edit::run(args),
            Self::Build(args) => build::run(args),
            Self::Pack(args) => pack::run(args),
            Self::Sign(args) => sign::run(args),
            Self::Publish(args) => publish::publish(args),
            Self::Withdraw(args) => publish::withdraw(args),
            Self::Keys(args) => publish::keys(args),
            Self::Sources(args) => sources::run(args),
            Self::Rebuild(args) => rebuild::run(args),
            Self::Diff(args) => diff::run(args),
            Self::Notices(args) => notices::run(args),
            Self::Probe(args) => probe::run(args),
            Self::Qualify(args) => qualify::run(args),
            Self::ProbeWorker(args) => probe::work(args),
            Self::Case(args) => qualify::case(args),
            Self::Manual(manual) => manual.run::<crate::Cli>(),
        }
    }
}
