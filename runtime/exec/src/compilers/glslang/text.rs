//! The text that goes into glslang, and the log that comes out.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::Write;

use crate::artifact::Source;
use crate::error::{Error, Result};
use crate::types::diagnostic::{Diagnostic, Severity};

/// A file's name in a form that can stand in a `#line` directive.
pub(super) fn label(name: &str) -> String {
    name.replace(|c: char| c.is_control() || matches!(c, '"' | '\\'), "_")
}

/// Defines the constants just after `#version`, and gives the rest its own name and line numbers.
pub(super) fn prepare(source: &Source, constants: &BTreeMap<String, String>) -> Result<String> {
    let text = source.text();
    let (head, body) = text.split_at(version_end(text).ok_or_else(|| no_version(source))?);
    let mut prepared = format!("{head}\n#extension GL_GOOGLE_include_directive : enable\n");
    for (name, value) in constants {
        check_constant(name, value)?;
        let _ = writeln!(prepared, "#define {name} {value}");
    }
    let _ = writeln!(
        prepared,
        "#line {} \"{}\"\n{body}",
        head.matches('\n').count() + 1,
        label(source.name())
    );
    Ok(prepared)
}

/// Where the `#version` directive ends. Only space and comments may come before it.
fn version_end(text: &str) -> Option<usize> {
    let mut rest = text.trim_start();
    while let Some((comment, close)) = [("//", "\n"), ("/*", "*/")]
        .iter()
        .find_map(|(open, close)| Some((rest.strip_prefix(open)?, close)))
    {
        rest = comment.split_once(close)?.1.trim_start();
    }
    rest.strip_prefix('#')?.trim_start().strip_prefix("version")?;
    Some(text.len() - rest.len() + rest.find(['\r', '\n', '/']).unwrap_or(rest.len()))
}

fn no_version(source: &Source) -> Error {
    let message = "a GLSL kernel must start with a version, such as `#version 460`".into();
    let diagnostic = Diagnostic {
        severity: Severity::Error,
        file: Some(source.name().into()),
        line: Some(1),
        column: None,
        message,
    };
    Error::Compile { name: source.name().into(), diagnostics: vec![diagnostic] }
}

/// A constant defines one macro, with or without parameters, and cannot reach beyond its line.
fn check_constant(name: &str, value: &str) -> Result<()> {
    let is_name = |word: &str| {
        word.starts_with(|c: char| !c.is_ascii_digit())
            && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    let is_list = |list: &str| {
        list.trim_matches(' ').is_empty()
            || list.split(',').all(|parameter| is_name(parameter.trim_matches(' ')))
    };
    let (macro_name, parameters) = name.split_once('(').unwrap_or((name, ")"));
    let reason = if !is_name(macro_name) {
        "a macro's name is letters, digits and underscores"
    } else if !parameters.strip_suffix(')').is_some_and(is_list) {
        "a macro's parameters are names between brackets, as in MAX(a, b)"
    } else if name.starts_with("GL_") {
        "GLSL keeps the names that start with GL_ for itself"
    } else if value.contains(|c: char| c.is_control() || c == '\\') || value.contains("/*") {
        "a macro's value is one line, with no backslash or comment"
    } else {
        return Ok(());
    };
    Err(Error::InvalidSetting { name: name.into(), value: value.into(), reason: reason.into() })
}

/// Turns glslang's log into diagnostics, without its repeats and tallies.
pub(super) fn diagnostics(log: &str, source: &Source) -> Vec<Diagnostic> {
    const PREFIXES: [(&str, Severity); 8] = [
        ("ERROR: ", Severity::Error),
        ("INTERNAL ERROR: ", Severity::Error),
        ("UNIMPLEMENTED: ", Severity::Error),
        ("error: ", Severity::Error),
        ("Missing functionality: ", Severity::Error),
        ("WARNING: ", Severity::Warning),
        ("warning: ", Severity::Warning),
        ("NOTE: ", Severity::Note),
    ];
    // What stands before the `#line` directive is in string 0.
    let mut files = HashMap::from([("0".to_owned(), source.name())]);
    files.extend(source.files().map(|(name, _)| (label(name), name)));
    let longest_label = files.keys().map(String::len).max().unwrap_or(0);
    let (mut all, mut seen) = (Vec::<Diagnostic>::new(), HashSet::new());
    for line in log.lines().map(str::trim).filter(|line| !line.is_empty()) {
        let known = PREFIXES
            .iter()
            .find_map(|&(prefix, severity)| Some((severity, line.strip_prefix(prefix)?)));
        let (severity, rest) = known.unwrap_or((Severity::Note, line));
        // The preprocessor stops at an `#error`, and then misses the `#endif` after it.
        let stopped = all.last().is_some_and(|last| last.message.starts_with("'#error'"));
        if rest.ends_with("No code generated.")
            || rest.ends_with("compilation terminated")
            || (stopped && rest.ends_with("missing #endif"))
        {
            continue;
        }
        // A file's name may itself hold a colon.
        let mut colons = rest.match_indices(':').take_while(|(at, _)| *at <= longest_label);
        let located = colons.find_map(|(at, _)| {
            let name = *files.get(&rest[..at])?;
            let (line, message) = rest[at + 1..].split_once(": ")?;
            Some((name, Some(line.parse().ok()?), message))
        });
        let (file, line, message) = located.unwrap_or((source.name(), None, rest));
        let message = message.trim_start_matches("'' : ").trim();
        if seen.insert((severity as u8, file, line, message)) {
            let (file, message) = (Some(file.into()), message.into());
            all.push(Diagnostic { severity, file, line, column: None, message });
        }
    }
    all
}
