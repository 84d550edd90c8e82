//! The netrc file, read as curl reads it: quotes, comments, macros, and keywords in any case.

use crate::event::Reporter;
use crate::{files, settings};

/// A user, and perhaps a password.
type Login = (String, Option<String>);

/// Each `machine` with its login. A `default` has no name: it would go to any host at all.
#[derive(Default)]
pub(super) struct Netrc(Vec<(Option<String>, Login)>);

impl Netrc {
    /// Reads the file in `NETRC`, or `~/.netrc`. Only the second may be missing without a warning.
    pub(super) fn read(reporter: &Reporter) -> Self {
        let usual = || Some(std::env::home_dir()?.join(".netrc")).filter(|path| path.exists());
        let Some(path) = settings::path("NETRC").or_else(usual) else {
            return Self::default();
        };
        let bytes = files::read_limited(&path, "a netrc file", 1 << 20).unwrap_or_else(|error| {
            reporter.warn(format_args!("no netrc login is used: {}", error.message()));
            Vec::new()
        });
        Self::parse(&encoding_rs::UTF_8.decode(&bytes).0)
    }

    pub(super) fn login(&self, host: &str) -> Option<Login> {
        let is_host = |name: &String| name.eq_ignore_ascii_case(host.trim_matches(['[', ']']));
        let machine = self.0.iter().find(|(name, _)| name.as_ref().is_some_and(is_host));
        machine.map(|(_, login)| login.clone())
    }

    fn parse(text: &str) -> Self {
        let text = text.replace("\r\n", "\n");
        let (mut machines, mut keyword) = (Vec::<(_, Login)>::new(), None::<String>);
        let mut lines = text.split(['\n', '\r']);
        while let Some(mut line) = lines.next() {
            while let Some(word) = next_word(&mut line) {
                match (keyword.take().as_deref(), machines.last_mut()) {
                    (Some("machine"), _) => machines.push((Some(word), Login::default())),
                    (Some("login"), Some((_, login))) => login.0 = word,
                    (Some("password"), Some((_, login))) => login.1 = Some(word),
                    (Some(_), _) => {}
                    (None, _) => match word.to_ascii_lowercase().as_str() {
                        "default" => machines.push((None, Login::default())),
                        "macdef" => {
                            lines.find(|line| line.trim().is_empty());
                            break;
                        }
                        word @ ("machine" | "login" | "password" | "account") => {
                            keyword = Some(word.to_owned());
                        }
                        word if word.starts_with('#') => break,
                        _ => {}
                    },
                }
            }
        }
        Self(machines)
    }
}

/// Takes a word, or a quoted string with its escapes, off the start of `line`.
fn next_word(line: &mut &str) -> Option<String> {
    let rest = line.trim_start();
    let Some(quoted) = rest.strip_prefix('"') else {
        let word;
        (word, *line) = rest.split_once(char::is_whitespace).unwrap_or((rest, ""));
        return (!word.is_empty()).then(|| word.to_owned());
    };
    let (mut chars, mut word) = (quoted.chars(), String::new());
    while let Some(c) = chars.next().filter(|c| *c != '"') {
        word.push(match (c == '\\').then(|| chars.next()).flatten() {
            Some('n') => '\n',
            Some('r') => '\r',
            Some('t') => '\t',
            escaped => escaped.unwrap_or(c),
        });
    }
    *line = chars.as_str();
    Some(word)
}
