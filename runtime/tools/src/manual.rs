//! The subcommands with which both programs describe themselves to a shell and to `man`.

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Command, CommandFactory};
use clap_complete::Shell;
use hrx_install::error::IoContext;

use crate::terminal::{self, Outcome};

/// `completions` and `manual`.
#[derive(clap::Subcommand)]
pub enum Manual {
    /// Print the script that completes this program's commands and options in a shell
    #[command(after_help = "Example:\n  source <(hrx completions bash)\n  \
        source <(hrx-bundle completions bash)")]
    Completions {
        /// The shell
        shell: Shell,
    },
    /// Write a manual page for this program and for each of its commands
    #[command(after_help = "Example:\n  hrx manual --out ~/.local/share/man/man1\n  \
        hrx-bundle manual --out ~/.local/share/man/man1")]
    Manual {
        /// The directory to write the pages into
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
    },
}

impl Manual {
    /// Describes the program whose arguments are `P`.
    pub fn run<P: CommandFactory>(self) -> Outcome {
        let mut program = P::command();
        match self {
            Self::Completions { shell } => {
                let (name, mut script) = (program.get_name().to_owned(), Vec::new());
                clap_complete::generate(shell, &mut program, name, &mut script);
                terminal::out(String::from_utf8_lossy(&script).trim_end());
            }
            Self::Manual { out } => {
                fs::create_dir_all(&out).doing("create", &out)?;
                clap_mangen::generate_to(for_man(program), &out).doing("write in", &out)?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Without `help` subcommands, which would each get a page.
fn for_man(command: Command) -> Command {
    command.disable_help_subcommand(true).mut_subcommands(for_man)
}
