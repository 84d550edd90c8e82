//! The Python literals that a header is written in.

use std::iter::Peekable;
use std::str::Chars;

use serde_json::Value;

/// Brackets nest no deeper than this.
const MAX_DEPTH: usize = 64;

/// Reads strings, whole numbers, booleans, tuples, lists and dictionaries, as their JSON twins.
pub fn parse(text: &str) -> Option<Value> {
    Parser(text.chars().peekable()).value(0)
}

/// `text` as a Python string, in ASCII.
pub fn quote(text: &str) -> String {
    let escape = |c: char| match c {
        ' '..='~' if !matches!(c, '\'' | '\\') => c.to_string(),
        _ => format!("\\U{:08x}", u32::from(c)),
    };
    format!("'{}'", text.chars().map(escape).collect::<String>())
}

struct Parser<'a>(Peekable<Chars<'a>>);

impl Parser<'_> {
    /// Skips space, and then `wanted` if that comes next.
    fn take(&mut self, wanted: char) -> bool {
        while self.0.next_if(|c| c.is_whitespace()).is_some() {}
        self.0.next_if_eq(&wanted).is_some()
    }

    fn value(&mut self, depth: usize) -> Option<Value> {
        if depth > MAX_DEPTH {
            return None;
        }
        if self.take('{') {
            let entries = self.list('}', |parser| {
                let key = parser.value(depth + 1)?.as_str()?.to_owned();
                parser.take(':').then_some((key, parser.value(depth + 1)?))
            })?;
            return Some(entries.into_iter().collect());
        }
        for (open, close) in [('(', ')'), ('[', ']')] {
            if self.take(open) {
                return self.list(close, |parser| parser.value(depth + 1)).map(Value::Array);
            }
        }
        if let Some(quote) = self.0.next_if(|c| matches!(c, '\'' | '"')) {
            return self.string(quote).map(Value::String);
        }
        let word: String =
            std::iter::from_fn(|| self.0.next_if(char::is_ascii_alphanumeric)).collect();
        match word.as_str() {
            "True" => Some(true.into()),
            "False" => Some(false.into()),
            // Python 2 ended long integers with an L.
            number => number.trim_end_matches('L').parse::<u64>().ok().map(Value::from),
        }
    }

    fn list<T>(&mut self, close: char, item: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let mut items = Vec::new();
        while !self.take(close) {
            items.push(item(self)?);
            if !self.take(',') {
                return self.take(close).then_some(items);
            }
        }
        Some(items)
    }

    fn string(&mut self, quote: char) -> Option<String> {
        let mut text = String::new();
        loop {
            text.push(match self.0.next()? {
                '\\' => match self.0.next()? {
                    'x' => self.code_point(2)?,
                    'u' => self.code_point(4)?,
                    'U' => self.code_point(8)?,
                    'n' => '\n',
                    'r' => '\r',
                    't' => '\t',
                    other => other,
                },
                end if end == quote => return Some(text),
                other => other,
            });
        }
    }

    fn code_point(&mut self, digits: usize) -> Option<char> {
        let digits: String = self.0.by_ref().take(digits).collect();
        char::from_u32(u32::from_str_radix(&digits, 16).ok()?)
    }
}
