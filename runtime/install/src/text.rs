//! Text as people save it, and sizes as people read them.

use std::fmt;

/// Decodes UTF-8, or UTF-16 that starts with a byte order mark, and drops the mark.
#[cfg(feature = "encoding")]
pub fn decode(bytes: &[u8]) -> Option<String> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    (!malformed).then(|| text.into_owned())
}

/// Reads a key, a signature or the trust store. What matters in those is ASCII, to which UTF-16 only
/// adds a mark and NULs, so a build with no `encoding` feature reads them too.
pub(crate) fn ascii(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(bytes);
    text.trim_start_matches(['\u{feff}', char::REPLACEMENT_CHARACTER]).replace('\0', "")
}

/// Drops the space, byte order marks and quotes that a paste leaves around a value.
pub fn trim(text: &str) -> &str {
    text.trim_matches(|c: char| {
        c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}' | '"' | '\'')
    })
}

/// The lines of `text` that hold something, without their indentation and line ends.
pub fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.split(['\n', '\r']).map(str::trim).filter(|line| !line.is_empty())
}

/// Quotes `word` for a POSIX shell, so that a suggested command can be pasted.
pub fn shell_word(word: impl fmt::Display) -> String {
    let word = word.to_string();
    let plain = |c: char| c.is_ascii_alphanumeric() || "/._-+:=@%,".contains(c);
    if !word.is_empty() && word.chars().all(plain) {
        word
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

/// A number of bytes, printed in the largest binary unit that fits.
#[derive(Clone, Copy, Debug)]
pub struct Size(pub u64);

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let power = (self.0.max(1).ilog2() / 10).min(4);
        let unit = ["B", "KiB", "MiB", "GiB", "TiB"][power as usize];
        let value = self.0 as f64 / (1u64 << (10 * power)) as f64;
        f.pad(&format!("{value:.*} {unit}", usize::from(power > 0)))
    }
}

/// `text` with `\n` as its only line end, and plain spaces and quotes for typographic ones.
pub fn plain(text: &str) -> String {
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    text.replace('\r', "\n").replace('\u{a0}', " ").replace(['\u{201c}', '\u{201d}'], "\"")
}

/// A number of seconds in the largest unit that gives at least two.
pub fn span(seconds: u64) -> String {
    let units = [(86_400, "days"), (3600, "hours"), (60, "minutes")];
    match units.into_iter().find(|(length, _)| seconds >= 2 * length) {
        Some((length, unit)) => format!("{} {unit}", seconds / length),
        None => format!("{seconds} s"),
    }
}
