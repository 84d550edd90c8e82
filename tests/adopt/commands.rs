//! How every command treats its terminal and its pipes.

use std::io;
use std::process::Command;

use hrx_test_support::{Run, portable_stage};

use crate::help::pages;
use crate::publisher::Publisher;

/// A use of each command that succeeds, in an order that works. `$n` differs from run to run.
const USES: &[&str] = &[
    "rm -rf answer/bundle answer/.github; hrx-bundle init answer --license MIT",
    "hrx-bundle keygen --secret $n.sec --public $n.pub --no-password",
    "hrx-bundle lock answer/bundle/recipe.toml",
    "hrx-bundle fetch answer/bundle/recipe.toml",
    "hrx-bundle build answer/bundle/recipe.toml --out stage --no-cache",
    "hrx-bundle pack stage --out mine",
    "hrx-bundle sign mine/answer-0.1.0-x86_64-linux.json --secret key.sec",
    "hrx-bundle rebuild mine --recipe answer/bundle/recipe.toml",
    "hrx-bundle sources answer/bundle/recipe.toml --out sources",
    "hrx-bundle diff stage stage",
    "hrx-bundle edit answer/bundle/recipe.toml answer --out edit-$n",
    "hrx-bundle publish mine --to site --secret key.sec",
    "hrx-bundle keys answer --in site --root key.sec --add $n.pub",
    "cd answer; hrx -q prepare ../site --key ../key.pub --save; hrx update",
    "hrx -q prepare mine --key key.pub; hrx remove answer",
    "hrx-bundle withdraw answer@0.1.0 --from site --secret key.sec --reason $n",
    "hrx-bundle notices portable",
    "hrx-bundle qualify answer/bundle/recipe.toml --optional-only",
    "hrx-bundle completions bash",
    "hrx-bundle manual --out man",
    "hrx trust add key.pub",
    "hrx trust list",
    "hrx -q trust add key.pub; hrx trust remove key.pub",
    "hrx download dist --key key.pub --out $n",
    "hrx prepare dist --key key.pub",
    "hrx verify --load",
    "hrx path",
    "hrx-bundle probe \"$(hrx path)\" --check",
    "hrx env",
    "hrx exec -- true",
    "hrx sbom",
    "hrx list",
    "hrx info",
    "hrx doctor",
    "hrx compile corpus/add.comp --report add.json",
    "hrx run corpus/add.comp --grid 1 1,2,3 10,20,30 out:-:3 3",
    "hrx report show add.json",
    "hrx report diff add.json add.json",
    "hrx report capture --case add --family gfx1100",
    "hrx selftest --only add",
    "hrx bench --corpus small --device 0",
    "hrx gc",
    "hrx completions zsh",
    "hrx manual --out man",
];

/// Runs `line` on a terminal, and gives what it showed.
fn on_terminal(publisher: &Publisher, line: &str, no_color: &str) -> String {
    let mut script = publisher.command("script");
    script.args(["--quiet", "--command", line, "/dev/null"]);
    script.env("TERM", "xterm").env("NO_COLOR", no_color).ok().stdout
}

fn has_colour(text: &str) -> bool {
    let is_style =
        |code: &str| code.trim_start_matches(|c| matches!(c, '0'..='9' | ';')).starts_with('m');
    text.split("\x1b[").skip(1).any(is_style)
}

/// The exit status of `command` when nobody reads either of its streams.
fn unread(mut command: Command) -> Option<i32> {
    let (_, writer) = io::pipe().unwrap();
    command.stdout(writer.try_clone().unwrap()).stderr(writer).status().unwrap().code()
}

#[test]
fn help_and_errors_have_colour_unless_told_not_to_and_survive_a_closed_pipe() {
    let publisher = Publisher::new();
    let asking = pages().into_iter().flat_map(|page| {
        [(format!("{} --help", page.name), 0), (format!("{} --no-such-option", page.name), 2)]
    });
    for (line, code) in asking.chain(["hrx path", "hrx-bundle lock x"].map(|line| (line.into(), 1)))
    {
        assert!(has_colour(&on_terminal(&publisher, &line, "")), "{line}");
        assert!(!has_colour(&on_terminal(&publisher, &line, "1")), "{line}");
        assert_eq!(unread(publisher.sh(&line)), Some(code), "{line}");
    }
}

#[test]
fn every_command_at_work_honours_quiet_and_no_color_and_survives_a_closed_pipe() {
    for page in pages().iter().filter(|page| !page.has_subcommands) {
        let used = USES.iter().any(|line| line.contains(&page.name));
        assert!(used, "add a use of `{}` to USES in {}", page.name, file!());
    }
    let publisher = Publisher::new();
    publisher.write_project();
    publisher.world.publish(portable_stage(), &["--level", "1"]);
    publisher.sh(r#"ln -s "$0/share/corpus" corpus"#).arg(portable_stage()).ok();
    let small = r#"mkdir small; cp corpus/add.comp small
        sed -n '1,/^shapes/p' corpus/corpus.toml | sed '$a bench = [{ n = 64 }]' > small/corpus.toml"#;
    publisher.sh(small).ok();
    for line in USES {
        let quiet = publisher.sh(&format!("n=quiet; {line} --quiet")).ok().stderr;
        assert!(quiet.is_empty() || quiet.starts_with("warning: "), "{line}\n{quiet}");
        let shown = on_terminal(&publisher, &format!("n=plain; {line}; echo exit $?"), "1");
        assert!(!has_colour(&shown) && shown.contains("exit 0"), "{line}\n{shown:?}");
        assert_eq!(unread(publisher.sh(&format!("n=unread; {line}"))), Some(0), "{line}");
    }
}
