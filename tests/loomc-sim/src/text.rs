//! The little of Loom's text that the stand-in reads.

use std::collections::BTreeMap;

#[derive(Clone, Copy, PartialEq)]
pub enum Severity {
    Warning = 1,
    Error = 2,
}

#[derive(Clone)]
pub struct Place {
    pub file: String,
    pub line: u32,
    pub column: u32,
}

pub struct Note {
    pub severity: Severity,
    pub code: String,
    pub message: String,
    pub place: Place,
    pub related: Option<(&'static str, Place)>,
}

impl Note {
    pub fn error(code: &str, message: String, place: &Place) -> Self {
        Self {
            severity: Severity::Error,
            code: code.into(),
            message,
            place: place.clone(),
            related: None,
        }
    }
}

#[derive(Clone)]
pub struct Kernel {
    pub export: String,
    pub place: Place,
    pub is_npu: bool,
    /// The names of the workload's sizes, then the lines of the launch region.
    pub launch: Vec<String>,
    /// The configuration values that it reads.
    reads: Vec<(String, Place)>,
}

/// What a set of sources defines.
#[derive(Default)]
pub struct Symbols {
    pub kernels: BTreeMap<String, Kernel>,
    /// Each configuration value's declaration.
    configs: BTreeMap<String, (String, Place)>,
    /// The values that the sources give themselves.
    pub defined: BTreeMap<String, String>,
}

/// The text between the first `open` and the next `close`.
pub fn between<'a>(text: &'a str, open: &str, close: char) -> Option<&'a str> {
    text.split_once(open)?.1.split(close).next()
}

impl Symbols {
    /// Adds a file, and returns what is wrong with it.
    pub fn read(&mut self, file: &str, text: &str) -> Option<Note> {
        let (mut open, mut current, mut in_launch) = (Vec::new(), String::new(), false);
        for (line, whole) in (1..).zip(text.lines()) {
            let whole = whole.split("//").next().unwrap();
            let place = |at: usize| Place { file: file.into(), line, column: at as u32 + 1 };
            for (at, brace) in whole.match_indices(['{', '}']) {
                if brace == "{" {
                    open.push(place(at));
                } else if open.pop().is_none() {
                    return Some(Note::error("PARSE/1", "unexpected '}'".into(), &place(at)));
                }
            }
            let (text, symbol) = (whole.trim(), between(whole, "@", ' ').unwrap_or_default());
            if text.starts_with("config.decl") {
                self.configs.insert(symbol.into(), (text.into(), place(0)));
            } else if text.starts_with("config.def") {
                self.defined.insert(symbol.into(), between(text, "= ", ' ')?.into());
            } else if text.starts_with("kernel.def") || text.starts_with("pipeline.def<kernel>") {
                let (name, sizes) = text.rsplit('@').next()?.split_once('(')?;
                let sizes = sizes.split([' ', ':']).filter(|word| word.starts_with('%'));
                let kernel = Kernel {
                    export: between(text, "export(\"", '"').unwrap_or(name).into(),
                    place: place(0),
                    is_npu: text.starts_with("pipeline"),
                    launch: vec![sizes.collect::<Vec<_>>().join(" ")],
                    reads: Vec::new(),
                };
                (current, in_launch) = (name.to_owned(), !kernel.is_npu);
                self.kernels.insert(name.into(), kernel);
            } else if whole.starts_with(|c: char| c.is_ascii_lowercase()) {
                current.clear();
            } else if let Some(kernel) = self.kernels.get_mut(&current) {
                kernel.reads.extend(whole.find("config.get").map(|at| (symbol.into(), place(at))));
                in_launch &= !text.starts_with('}');
                kernel.launch.extend(in_launch.then(|| text.into()));
            }
        }
        open.pop().map(|place| Note::error("PARSE/2", "this '{' is never closed".into(), &place))
    }

    /// Checks values against the declarations of those that `kernel` reads.
    pub fn configure(&self, kernel: &Kernel, values: &BTreeMap<String, String>) -> Vec<Note> {
        let mut notes = Vec::new();
        for (key, (declaration, declared)) in &self.configs {
            let Some((_, read)) = kernel.reads.iter().find(|(name, _)| name == key) else {
                let note = Note::error("CONFIG/3", format!("@{key} is never read"), declared);
                notes.extend(
                    values
                        .contains_key(key)
                        .then_some(Note { severity: Severity::Warning, ..note }),
                );
                continue;
            };
            let (code, message) = match values.get(key).or(self.defined.get(key)) {
                Some(value) if allows(declaration, value) => continue,
                Some(value) => ("CONFIG/2", format!("@{key} cannot be {value}")),
                None => ("CONFIG/1", format!("@{key} has no value")),
            };
            let related = Some(("declared here", declared.clone()));
            notes.push(Note { related, ..Note::error(code, message, read) });
        }
        notes
    }
}

fn allows(declaration: &str, value: &str) -> bool {
    if declaration.ends_with("f32") {
        return value.parse::<f32>().is_ok();
    }
    let numbers = |predicate| -> Vec<u64> {
        let list = between(declaration, predicate, ')').unwrap_or_default();
        list.split(", ").filter_map(|number| number.parse().ok()).collect()
    };
    value.parse::<u64>().is_ok_and(|value| {
        numbers("range(").chunks(2).all(|ends| (ends[0]..=ends[1]).contains(&value))
            && numbers("multiple_of(").iter().all(|step| value % step == 0)
    })
}
