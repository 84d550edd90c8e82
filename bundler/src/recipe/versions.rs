//! Notices a source whose version was left behind when its address moved on.

use super::format::Source;

impl Source {
    /// A warning for each of its file's name, its purl and its CPE that has another version.
    pub fn version_warnings(&self) -> Vec<String> {
        let Some(stated) = &self.version else { return Vec::new() };
        // A directory's name says little of what is in it now.
        let is_archive = self.path.is_none()
            || [".t", ".zip"].iter().any(|ending| self.file_name().contains(ending));
        let others = [
            ("its file", is_archive.then(|| self.file_name())),
            ("its purl", self.purl.as_ref().map(ToString::to_string)),
            ("its CPE", self.cpe.as_ref().map(|cpe| cpe.replacen("cpe:2.3:", "", 1))),
        ];
        let warning = |(what, text): (_, Option<String>)| {
            let text = text.filter(|text| disagree(stated, text))?;
            Some(format!(
                "the source `{}` has version = \"{stated}\", but {what} is {text}; the SBOM repeats both, so mend the one that is wrong",
                self.name
            ))
        };
        others.into_iter().filter_map(warning).collect()
    }
}

fn disagree(stated: &str, text: &str) -> bool {
    let (stated, found) = (versions(stated), versions(text));
    stated.first().is_some_and(|stated| !found.is_empty() && !found.contains(stated))
}

/// Each word of two or more numbers, such as `1.2.13` or `2026_03_05`, without its last zeros.
fn versions(text: &str) -> Vec<Vec<u64>> {
    let (mut found, mut rest) = (Vec::new(), text);
    while let Some(start) = rest.find(|c: char| c.is_ascii_digit()) {
        // The digits of x86_64 or of a commit's digest belong to a word.
        let in_word = rest[..start].trim_end_matches(['v', 'V']).ends_with(char::is_alphabetic);
        let (mut numbers, mut separator) = (Vec::new(), None);
        rest = &rest[start..];
        loop {
            let after = rest.trim_start_matches(|c: char| c.is_ascii_digit());
            numbers.push(rest[..rest.len() - after.len()].parse().unwrap_or(u64::MAX));
            rest = after;
            match *rest.as_bytes() {
                [next @ (b'.' | b'_' | b'-'), b'0'..=b'9', ..]
                    if !in_word && *separator.get_or_insert(next) == next =>
                {
                    rest = &rest[1..]
                }
                _ => break,
            }
        }
        if numbers.len() > 1 {
            while numbers.pop_if(|number| *number == 0).is_some() {}
            found.push(numbers);
        }
    }
    found
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_another_version_disagrees() {
        for (stated, file, expected) in [
            ("1.2.13", "zlib_1.3.1.orig.tar.xz", true),
            ("1.2", "v1.2.13.tar.gz", true),
            ("1.7.0", "cJSON-1.7.tar.gz", false),
            ("1:1.2.13.dfsg-1", "zlib_1.2.13.dfsg.orig.tar.bz2", false),
            ("2026-03-05", "AMD_GPU_MR_ISA_XML_2026_03_05.zip", false),
            ("10.42", "pcre2-10.42-x86_64.tar.gz", false),
            ("2.0", "4285513114a70f7c.tar.gz", false),
            ("61c152ac4b40", "hrx-1.0.tar.gz", false),
        ] {
            assert_eq!(super::disagree(stated, file), expected, "{stated} {file}");
        }
    }
}
