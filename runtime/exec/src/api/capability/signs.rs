//! How to tell, without compiling it, that a request needs a feature.

use std::collections::HashSet;

use super::Feature;
use crate::artifact::{Request, Source};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Certainty {
    /// The sign lies under an `#if`, or asks for an extension that the kernel can do without.
    Possible,
    Certain,
}

pub(super) fn needs(request: &Request, name: &str, feature: &Feature) -> Option<Certainty> {
    let is_set = |(option, wanted): (&String, &String)| {
        request.options.get(option).is_some_and(|value| value.trim().eq_ignore_ascii_case(wanted))
    };
    if request.needs.contains(name)
        || (!feature.options.is_empty() && feature.options.iter().all(is_set))
    {
        return Some(Certainty::Certain);
    }
    find(&request.source, &feature.words)
}

/// Looks for any of `words`, outside comments, in the main file and what it includes.
fn find(source: &Source, words: &[String]) -> Option<Certainty> {
    if !source.files().any(|(_, text)| words.iter().any(|word| text.contains(word))) {
        return None;
    }
    let in_word = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '.');
    let has_word =
        |line: &str| line.split(|c| !in_word(c)).any(|own| words.iter().any(|word| word == own));
    let (mut found, mut seen) = (None, HashSet::new());
    let mut unread = vec![(source.name(), source.text(), true)];
    while let Some((name, text, reached)) = unread.pop() {
        let mut depth = 0usize;
        let code = without_comments(text);
        let is_condition =
            |line: &&str| ["if", "elif"].iter().any(|start| directive(line).starts_with(start));
        let is_tested = code.lines().filter(is_condition).any(has_word);
        for line in code.lines() {
            let directive = directive(line);
            depth += usize::from(directive.starts_with("if"));
            depth = depth.saturating_sub(usize::from(directive.starts_with("endif")));
            let certain = reached && depth == 0;
            let header = (directive.strip_prefix("include"))
                .and_then(|rest| rest.split(['"', '<', '>']).nth(1));
            if let Some(header) = header {
                let file = source.include(name, header);
                let file = file.filter(|(name, _)| seen.insert((*name, certain)));
                unread.extend(file.map(|(name, text)| (name, text, certain)));
            } else if has_word(line) {
                let extension =
                    directive.strip_prefix("extension").and_then(|rest| rest.split_once(':'));
                match extension.map(|(_, behaviour)| behaviour.trim()) {
                    Some("disable") => continue,
                    // This is how GLSL asks for an extension, and falls back where there is none.
                    Some("enable" | "warn") if is_tested => {}
                    _ if certain => return Some(Certainty::Certain),
                    _ => {}
                }
                found = Some(Certainty::Possible);
            }
        }
    }
    found
}

/// What follows the `#` of a preprocessor line. Any other line gives nothing.
fn directive(line: &str) -> &str {
    line.trim_start().strip_prefix('#').unwrap_or_default().trim_start()
}

/// GLSL and Loom both have C's comments.
fn without_comments(mut text: &str) -> String {
    let mut code = String::with_capacity(text.len());
    while let Some((before, rest)) = text.split_once('/') {
        code += before;
        let (left, after) = match rest.as_bytes().first() {
            Some(b'/') => ('\n', rest.split_once('\n').unwrap_or_default().1),
            Some(b'*') => (' ', rest[1..].split_once("*/").unwrap_or_default().1),
            _ => ('/', rest),
        };
        code.push(left);
        text = after;
    }
    code + text
}

#[cfg(test)]
mod tests {
    use super::Certainty::{Certain, Possible};
    use super::*;

    #[test]
    fn words_count_outside_comments_and_only_perhaps_under_a_condition() {
        for (text, expected) in [
            ("#extension WIDE : require", Some(Certain)),
            ("a = b / WIDE;", Some(Certain)),
            ("// WIDE\n/* WIDE\n WIDE */ WIDER NOT_WIDE /*/ WIDE", None),
            ("#ifdef WIDE\n#if 1\n#endif\nWIDE\n#endif", Some(Possible)),
            ("#if 0\n#endif\nWIDE", Some(Certain)),
            ("#include \"wide.h\"", Some(Certain)),
            ("# if X\n#include <wide.h>\n# endif", Some(Possible)),
            ("#include \"main\"", None),
        ] {
            let source = Source::new("main", text).with_file("wide.h", "WIDE");
            assert_eq!(find(&source, &["WIDE".into()]), expected, "{text}");
        }
    }
}
