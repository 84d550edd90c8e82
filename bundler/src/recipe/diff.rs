//! Reads a unified diff far enough to know what it expects of each file, and what it leaves out.

/// A patch, taken apart.
#[derive(Default)]
pub struct Diff<'a> {
    /// The text before the first file, such as a commit's message.
    pub preamble: &'a [u8],
    /// The files that it has hunks for.
    pub files: Vec<FileDiff<'a>>,
    /// Lines that `patch` would pass over, though they stand for a change.
    pub omissions: Vec<Omission>,
}

/// The hunks for one file.
pub struct FileDiff<'a> {
    /// Its path before the change, without the first directory. A new file has none.
    pub old: Option<String>,
    /// Its path afterwards. A deleted file has none.
    pub new: Option<String>,
    /// The hunks, in order.
    pub hunks: Vec<Hunk<'a>>,
}

/// What one hunk expects to find.
pub struct Hunk<'a> {
    /// The number of its first line, counted from 0.
    pub start: usize,
    /// Its context and the lines that it removes, each with its line end.
    pub old_lines: Vec<&'a [u8]>,
    /// Its context and the lines that it adds.
    pub new_lines: Vec<&'a [u8]>,
}

/// A line that stands for a change that the patch does not make.
pub struct Omission {
    /// Its number, counted from 1.
    pub number: usize,
    /// The line, or for a binary patch the heading that names its file.
    pub text: String,
    /// Why it changes nothing.
    pub kind: OmissionKind,
}

/// Why a line changes nothing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OmissionKind {
    /// It says only that two files differ.
    Notice,
    /// It starts git's binary form, which GNU patch cannot apply.
    Binary,
    /// It follows a hunk whose header counts fewer lines than it has.
    Uncounted,
    /// It starts a hunk, and a stray line lies between that and the one before.
    Detached,
    /// It names a file that only one side has, which is as often litter as a forgotten file.
    OnlyIn,
}

impl<'a> Diff<'a> {
    /// Reads any text: what is no part of a diff is passed over, as `patch` does.
    pub fn parse(patch: &'a [u8]) -> Self {
        let lines: Vec<_> = patch.split_inclusive(|byte| *byte == b'\n').collect();
        let text = |at: usize| {
            String::from_utf8_lossy(lines.get(at).copied().unwrap_or_default())
                .trim_end()
                .to_owned()
        };
        let is_mail = patch.starts_with(b"From ");
        let (mut diff, mut first, mut heading, mut at) = (Self::default(), None, String::new(), 0);
        // `patch` reads no more of a file's hunks once another line has come between them.
        let (mut hunk_end, mut next_hunk) = (None, 0);
        while at < lines.len() {
            let line = text(at);
            let names = line
                .strip_prefix("--- ")
                .and_then(|old| Some((path(old), path(text(at + 1).strip_prefix("+++ ")?))));
            if names.is_some() || line.starts_with("diff -") || line.starts_with("Index: ") {
                first.get_or_insert(at);
                heading.clone_from(&line);
            }
            if let Some((old, new)) = names {
                diff.files.push(FileDiff { old, new, hunks: Vec::new() });
                at += 2;
                next_hunk = at;
                continue;
            }
            if let (Some(file), Some(counts)) = (diff.files.last_mut(), hunk_header(&line)) {
                if at != next_hunk {
                    let kind = OmissionKind::Detached;
                    diff.omissions.push(Omission { number: at + 1, text: line, kind });
                }
                let (hunk, length) = hunk(counts, &lines[at + 1..]);
                file.hunks.push(hunk);
                at += 1 + length;
                (hunk_end, next_hunk) = (Some(at), at);
                continue;
            }
            let is_in_message = is_mail && first.is_none();
            if let Some(kind) = omission(&line, hunk_end == Some(at)).filter(|_| !is_in_message) {
                let text = if kind == OmissionKind::Binary { heading.clone() } else { line };
                diff.omissions.push(Omission { number: at + 1, text, kind });
            } else if hunk_end == Some(at) && lines[at].starts_with(b" ") {
                // Uncounted context loses nothing, unless a change follows it.
                hunk_end = Some(at + 1);
            }
            next_hunk += usize::from(next_hunk == at && lines[at].starts_with(b"#"));
            at += 1;
        }
        diff.preamble = &patch[..lines[..first.unwrap_or(0)].iter().map(|line| line.len()).sum()];
        diff
    }
}

fn omission(line: &str, follows_hunk: bool) -> Option<OmissionKind> {
    let compares = ["Binary files ", "Files ", "Symbolic links "];
    if compares.iter().any(|start| line.starts_with(start)) && line.ends_with(" differ")
        || line.starts_with("File ") && line.contains(" while file ")
        || line.starts_with("Binary file ") && line.ends_with(" has changed")
        || line.starts_with("Cannot display: file marked as a binary type")
    {
        Some(OmissionKind::Notice)
    } else if line == "GIT binary patch" {
        Some(OmissionKind::Binary)
    } else if line.starts_with("Only in ") && line.contains(": ") {
        Some(OmissionKind::OnlyIn)
    } else {
        // Two dashes start a mail's signature.
        let is_change = line.starts_with(['+', '-']) && !line.starts_with("--");
        (follows_hunk && is_change).then_some(OmissionKind::Uncounted)
    }
}

/// The path in a `---` or `+++` line, as `patch -p1` takes it.
fn path(field: &str) -> Option<String> {
    let name = field.split('\t').next()?.trim_matches('"');
    (name != "/dev/null").then(|| name.split_once('/').map_or(name, |(_, rest)| rest).to_owned())
}

/// The old start and the two counts in `@@ -START,OLD +START,NEW @@`.
fn hunk_header(line: &str) -> Option<[usize; 3]> {
    let range = |text: &str| {
        let (start, count) = text.split_once(',').unwrap_or((text, "1"));
        Some((start.parse::<usize>().ok()?, count.parse().ok()?))
    };
    let (old, new) = line.strip_prefix("@@ -")?.split_once(" @@")?.0.split_once(" +")?;
    let ((start, old), (_, new)) = (range(old)?, range(new)?);
    Some([start.saturating_sub(1), old, new])
}

/// The hunk that `lines` start with, and how many of them it takes.
fn hunk<'a>([start, mut old, mut new]: [usize; 3], lines: &[&'a [u8]]) -> (Hunk<'a>, usize) {
    let (mut old_lines, mut length, mut was_old) = (Vec::<&[u8]>::new(), 0, false);
    let mut new_lines = Vec::new();
    for &line in lines {
        let (is_old, is_new, content) = match line {
            // "\ No newline at end of file"
            [b'\\', ..] => {
                if let Some(last) = old_lines.last_mut().filter(|_| was_old) {
                    *last = last.strip_suffix(b"\n").unwrap_or(last);
                }
                (false, false, line)
            }
            [b'-', rest @ ..] if old > 0 => (true, false, rest),
            [b'+', rest @ ..] if new > 0 => (false, true, rest),
            [b' ', rest @ ..] if old > 0 && new > 0 => (true, true, rest),
            // Editors take the space off an empty line of context, and off one before a tab.
            [b'\n' | b'\r' | b'\t', ..] if old > 0 && new > 0 => (true, true, line),
            _ => break,
        };
        old_lines.extend(is_old.then_some(content));
        new_lines.extend(is_new.then_some(content));
        (old, new) = (old - usize::from(is_old), new - usize::from(is_new));
        (length, was_old) = (length + 1, is_old);
    }
    (Hunk { start, old_lines, new_lines }, length)
}

#[cfg(test)]
mod tests {
    use super::OmissionKind::*;
    use super::*;

    #[test]
    fn only_lines_that_stand_for_a_change_are_omissions() {
        let hunk = "--- a/f\n+++ b/f\n@@ -1,2 +1,2 @@\n Files a and b differ\n--- x\n+++ y\n";
        for (before, after, expected) in [
            ("", "-- \n2.39\n", None),
            ("From 0 Mon\n\nBinary files a and b differ\n---\n", "", None),
            ("Binary files a/t and b/t differ\n", "", Some(Notice)),
            ("", "File a/t is a directory while file b/t is a regular file\r\n", Some(Notice)),
            ("", "diff --git a/t b/t\nGIT binary patch\n", Some(Binary)),
            ("", " context\n+one more\n", Some(Uncounted)),
            ("", "\n@@ -9 +9 @@\n-a\n+b\n", Some(Detached)),
            ("", "# why\n@@ -9 +9 @@\n-a\n+b\n", None),
            ("", "Binary file t has changed\n", Some(Notice)),
            ("", "Only in b: new.c\n", Some(OnlyIn)),
        ] {
            let patch = [before, hunk, after].concat();
            let diff = Diff::parse(patch.as_bytes());
            assert_eq!(diff.omissions.first().map(|it| it.kind), expected, "{patch}");
            assert_eq!(diff.preamble, before.as_bytes());
            assert_eq!(diff.files[0].hunks[0].old_lines.concat(), b"Files a and b differ\n-- x\n");
        }
    }
}
