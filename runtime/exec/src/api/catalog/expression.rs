//! Integer arithmetic over a shape's dimensions, as in `(n + 15) / 16` or `k % 4 == 0`.

/// Parentheses nest no deeper than this.
const MAX_DEPTH: usize = 16;

type Operator = (&'static str, fn(u64, u64) -> Option<u64>);

/// The operators, from those that bind least. A comparison gives 1 or 0.
const LEVELS: [&[Operator]; 4] = [
    &[("||", |a, b| Some((a != 0 || b != 0).into()))],
    &[
        ("==", |a, b| Some((a == b).into())),
        ("!=", |a, b| Some((a != b).into())),
        ("<=", |a, b| Some((a <= b).into())),
        (">=", |a, b| Some((a >= b).into())),
        ("<", |a, b| Some((a < b).into())),
        (">", |a, b| Some((a > b).into())),
    ],
    &[("+", u64::checked_add), ("-", u64::checked_sub)],
    &[("*", u64::checked_mul), ("/", u64::checked_div), ("%", u64::checked_rem)],
];

/// The value of each name.
pub type Names<'a> = &'a dyn Fn(&str) -> Option<u64>;

/// The value of `text`, or what is wrong with it.
pub fn evaluate(text: &str, names: Names<'_>) -> Result<u64, String> {
    let mut parser = Parser { rest: text.trim_start(), names };
    let value = parser.level(0, 0).and_then(|value| match parser.rest {
        "" => Ok(value),
        rest => Err(format!("{rest:?} is not an operator")),
    });
    value.map_err(|reason| format!("in {text:?}, {reason}"))
}

/// Replaces each `{expression}` in `template` with its value.
pub fn expand(mut template: &str, names: Names<'_>) -> Result<String, String> {
    let mut text = String::new();
    while let Some((before, after)) = template.split_once('{') {
        let (inner, rest) = after.split_once('}').ok_or(format!("{template:?} lacks a }}"))?;
        text += &format!("{before}{}", evaluate(inner, names)?);
        template = rest;
    }
    Ok(text + template)
}

struct Parser<'a> {
    rest: &'a str,
    names: Names<'a>,
}

impl Parser<'_> {
    fn take(&mut self, token: &str) -> bool {
        self.rest.strip_prefix(token).inspect(|rest| self.rest = rest.trim_start()).is_some()
    }

    fn level(&mut self, level: usize, depth: usize) -> Result<u64, String> {
        let Some(operators) = LEVELS.get(level) else { return self.operand(depth) };
        let mut left = self.level(level + 1, depth)?;
        while let Some((symbol, apply)) = operators.iter().find(|(symbol, _)| self.take(symbol)) {
            let right = self.level(level + 1, depth)?;
            left = apply(left, right).ok_or(format!("{left} {symbol} {right} is out of range"))?;
        }
        Ok(left)
    }

    fn operand(&mut self, depth: usize) -> Result<u64, String> {
        if self.take("(") {
            if depth == MAX_DEPTH {
                return Err(format!("parentheses nest more than {MAX_DEPTH} deep"));
            }
            let value = self.level(0, depth + 1)?;
            return if self.take(")") { Ok(value) } else { Err("a ) is missing".into()) };
        }
        let word = self.rest.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next();
        let word = word.unwrap_or_default();
        self.take(word);
        let value = word.parse().ok().or_else(|| (self.names)(word));
        value.ok_or(format!("{word:?} is not a number or a dimension"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(name: &str) -> Option<u64> {
        (name == "n").then_some(33)
    }

    #[test]
    fn operators_bind_as_in_c() {
        let cases =
            [("(n + 15) / 16", 3), ("n-1-2", 30), ("1 + 2 * 3 <= 7", 1), ("n%4==0 || n > 40", 0)];
        for (text, value) in cases {
            assert_eq!(evaluate(text, &names), Ok(value), "{text}");
        }
        assert_eq!(expand("a{n}b{n * 2}", &names).unwrap(), "a33b66");
    }

    #[test]
    fn faults_are_named() {
        let deep = "(".repeat(100_000);
        let cases = [
            ("n / 0", "33 / 0"),
            ("1 - n", "1 - 33"),
            ("m", "\"m\" is not"),
            ("(n", "missing"),
            ("n n", "not an operator"),
            (&deep, "nest"),
        ];
        for (text, part) in cases {
            assert!(evaluate(text, &names).unwrap_err().contains(part), "{part}");
        }
    }
}
