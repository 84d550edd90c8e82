//! The help of every command, and the reference that is made of it.

use std::process::Command;

use expect_test::expect_file;
use hrx_test_support::{Run, built, repository};

/// A program, or one of its subcommands at any depth.
pub struct Page {
    /// Such as `hrx trust add`.
    pub name: String,
    pub help: String,
    pub has_subcommands: bool,
}

fn ask(words: &str) -> Command {
    // What follows `--` is another program's.
    let mut words = words.split_whitespace().take_while(|word| *word != "--");
    let mut command = Command::new(built(words.next().unwrap()));
    command.args(words).arg("--help").env_clear();
    command
}

/// The indented lines under the first heading that starts with `heading`.
fn section<'a>(help: &'a str, heading: &str) -> impl Iterator<Item = &'a str> {
    let rest = help.lines().skip_while(move |line| !line.starts_with(heading)).skip(1);
    rest.map_while(|line| line.strip_prefix("  "))
}

/// Every command of both programs, found by reading their help.
pub fn pages() -> Vec<Page> {
    let (mut pages, mut waiting) = (Vec::new(), vec!["hrx-bundle".to_owned(), "hrx".to_owned()]);
    while let Some(name) = waiting.pop() {
        let help = ask(&name).ok().stdout;
        let words = section(&help, "Commands:").filter_map(|line| line.split(' ').next());
        let words = Vec::from_iter(words.filter(|word| !["", "help"].contains(word)));
        waiting.extend(words.iter().rev().map(|word| format!("{name} {word}")));
        let has_subcommands = !words.is_empty();
        pages.push(Page { name, help, has_subcommands });
    }
    assert!(pages.iter().any(|page| page.name == "hrx trust add"));
    pages
}

#[test]
fn every_command_has_an_example_whose_arguments_it_accepts() {
    let mut faults = Vec::new();
    for Page { name, help, .. } in pages() {
        if !section(&help, "Example").any(|line| line.contains(&name)) {
            faults.push(format!("{name} has no example"));
        }
        let needs_shell = |line: &str| line.contains(['\'', '"', '|', '>', '#', '\\']);
        for line in
            section(&help, "Example").filter(|line| line.starts_with(&name) && !needs_shell(line))
        {
            let ran = ask(line).run();
            faults.extend((ran.code != 0).then(|| format!("{line}\n{}", ran.stderr)));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn the_command_reference_is_current() {
    let mut reference = String::from(
        "# Command reference\n\n\
         This page is the programs' own `--help`. `UPDATE_EXPECT=1 ci/test reference` rewrites it.\n\n\
         Results go to standard output, and notes and progress to standard error. Colour appears only on a\n\
         terminal, and never with `NO_COLOR` set. A program's own options, such as `--quiet`, apply to each of\n\
         its commands.\n\n\
         | Exit status | Meaning |\n|---|---|\n| 0 | It was done, or it holds. |\n| 1 | It failed. |\n\
         | 2 | Wrong usage. |\n| 3 | Nothing could be measured or checked. |\n\
         | 100 | `hrx update --check` found news. |\n\n`hrx exec` exits as the program that it ran did.\n",
    );
    for Page { name, help, .. } in pages() {
        let is_program = !name.contains(' ');
        let (mut text, mut inherited) = (String::new(), false);
        for line in help.lines().map(str::trim_end) {
            if !line.is_empty() && !line.starts_with("        ") {
                let options = ["-h, --help", "-q, --quiet", "-v, --verbose", "--bundle <"];
                inherited = options.iter().any(|option| line.trim_start().starts_with(option));
            }
            if is_program || !inherited {
                text += &format!("{line}\n");
            }
        }
        let text = text.replace("Options:\nExample", "Example");
        let level = if is_program { "##" } else { "###" };
        reference += &format!("\n{level} `{name}`\n\n```text\n{text}```\n");
    }
    expect_file![repository().join("docs/commands.md")].assert_eq(&reference);
}
