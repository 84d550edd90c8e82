//! The arguments of `hrx run`: from words to buffers, and back to files.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use hrx::exec::{self, Access, Arg, Buffer, ElementType, Parameter, ParameterKind, Stream};
use hrx_exec::types::array::Scalar;
use hrx_exec::types::layout::Layout;
use hrx_tools::npy::{self, Array};
use hrx_tools::{layout, terminal};

use super::output;
use super::padding::{self, Mismatch, Placement};

/// In place of an output's file, prints it.
const PRINT: &str = "-";

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Exec(#[from] exec::Error),
    #[error(transparent)]
    Npy(#[from] npy::Failure),
    #[error(transparent)]
    Output(#[from] output::Failure),
    #[error("argument {index} is for `{parameter}`, and {problem}\nhint: {hint}")]
    Argument { index: usize, parameter: String, problem: String, hint: String },
}

pub enum Argument {
    Value(Scalar),
    Buffer { bytes: Buffer<u8>, element: ElementType, saved: Option<Saved> },
}

/// What becomes of an output.
pub struct Saved {
    path: PathBuf,
    /// The array as it was before the kernel ran. It has no bytes if it was all zeros.
    array: Array,
    /// Where its numbers lie in the buffer, if they were moved.
    padded: Option<Layout>,
}

/// Reads sizes such as `64x32` or `64,32`.
pub fn dimensions<T: FromStr>(text: &str) -> Option<Vec<T>> {
    text.split([',', 'x', 'X']).map(|size| size.trim().parse().ok()).collect()
}

fn element_named(name: &str) -> Option<ElementType> {
    ElementType::from_name(&name.trim().to_ascii_lowercase())
}

/// The word at one position, and the parameter that it is for.
struct Word<'a> {
    index: usize,
    parameter: &'a Parameter,
    layout: Option<&'a Layout>,
}

impl Word<'_> {
    fn refuse(&self, problem: impl Into<String>, hint: impl Into<String>) -> Failure {
        let Self { index, parameter, .. } = *self;
        let (problem, hint) = (problem.into(), hint.into());
        Failure::Argument { index, parameter: parameter.to_string(), problem, hint }
    }

    /// Reads `1,2,3` or `f32:1,2,3`.
    fn numbers(&self, text: &str) -> Result<Array, Failure> {
        let typed =
            text.split_once(':').and_then(|(name, rest)| Some((element_named(name)?, rest)));
        let (element, list) =
            typed.or(self.parameter.element.zip(Some(text))).ok_or_else(|| {
                self.refuse("the code does not give its type", format!("write it as in u32:{text}"))
            })?;
        let mut bytes = Vec::new();
        for number in list.split(',') {
            let value = Scalar::parse(element, number).ok_or_else(|| {
                let problem = format!("{number:?} is not a number of type {element}");
                self.refuse(problem, "`hrx run --help` lists the forms of an argument")
            })?;
            bytes.extend(value.bytes());
        }
        let shape = vec![bytes.len() / element.size()];
        Ok(Array { bytes, ..Array::of(Layout::Number(element), shape) })
    }

    fn file(&self, path: &Path, limit: u64) -> Result<Array, Failure> {
        let array = npy::read(path, limit)?;
        match (self.parameter.element, array.element()) {
            // NumPy has no bfloat16, so files hold its bits.
            (Some(ElementType::Bf16), Some(ElementType::U16)) => {
                Ok(Array { item: Layout::Number(ElementType::Bf16), ..array })
            }
            (Some(wanted), Some(found)) if wanted != found => Err(self.refuse(
                format!("{} holds {found}", path.display()),
                format!("save it with `.astype(\"{}\")`", npy::descriptor(wanted)),
            )),
            _ => Ok(array),
        }
    }

    /// Where the numbers of `array`, which `text` names, go in the buffer, if they must be moved.
    fn padded(&self, text: &str, array: &Array) -> Result<Option<Layout>, Failure> {
        let placement = match (self.layout, array.element()) {
            (Some(buffer), None) => {
                padding::structured(buffer, array).map_err(|Mismatch { problem, dtype }| {
                    self.refuse(format!("{text} {problem}"), format!("give it the dtype {dtype}"))
                })?
            }
            (Some(buffer), element) if element == self.parameter.element => {
                padding::plain(buffer, array)
            }
            (Some(buffer), _) => padding::raw(buffer, array),
            (None, _) => Placement::AsItIs,
        };
        Ok(match placement {
            Placement::AsItIs => None,
            Placement::Padded(layout) => Some(layout),
            Placement::Doubtful(why) => {
                let Self { index, parameter, .. } = self;
                terminal::warn(format_args!("argument {index} is for `{parameter}`: {why}"));
                None
            }
        })
    }

    /// Reads the `FILE:SHAPE[:TYPE]` of an output. A buffer of several types gives records.
    fn output(&self, text: &str) -> Result<(PathBuf, Array), Failure> {
        let form = "write it as in out:c.npy:64x32:f32";
        let typed =
            text.rsplit_once(':').and_then(|(rest, name)| Some((rest, element_named(name)?)));
        let record = self
            .layout
            .map(|buffer| padding::item(buffer).0)
            .filter(|item| matches!(item, Layout::Struct(_)) && layout::open_array(item).is_none());
        let (rest, item) = match (typed.or(Some(text).zip(self.parameter.element)), record) {
            (Some((rest, element)), _) => (rest, Layout::Number(element)),
            (None, Some(record)) => (text, layout::packed(record)),
            (None, None) => return Err(self.refuse("the code does not give its type", form)),
        };
        let parts = rest.rsplit_once(':').filter(|(path, _)| !path.is_empty());
        let (path, shape): (_, Vec<_>) = (parts
            .and_then(|(path, shape)| Some((path, dimensions(shape)?))))
        .ok_or_else(|| self.refuse(format!("out:{text} lacks a file or a shape"), form))?;
        if shape.len() > npy::MAX_DIMENSIONS {
            let problem = format!("its shape has over {} dimensions", npy::MAX_DIMENSIONS);
            return Err(self.refuse(problem, form));
        }
        Ok((path.into(), Array::of(item, shape)))
    }
}

impl Argument {
    /// Reads one word, and queues the upload of what it names.
    pub fn new(
        index: usize,
        text: &str,
        (parameter, layout): (&Parameter, Option<&Layout>),
        stream: &mut Stream,
    ) -> Result<Self, Failure> {
        let word = Word { index, parameter, layout };
        let ParameterKind::Buffer { access, .. } = parameter.kind else {
            return match word.numbers(text)?.values().collect::<Vec<_>>()[..] {
                [value] => Ok(Self::Value(value)),
                _ => Err(word.refuse(format!("{text} is a list"), "give one number")),
            };
        };
        let device = stream.device().clone();
        let limit = device.info().limits.buffer_bytes;
        let (array, saved) = match text.split_once(':') {
            Some(("out" | "inout", _)) if access == Access::Read => {
                return Err(
                    word.refuse("so cannot be an output", "check the order of the arguments")
                );
            }
            Some(("out", rest)) => word.output(rest).map(|(path, array)| (array, Some(path)))?,
            _ if access == Access::Write && !text.starts_with("inout:") => {
                let problem = "what the kernel writes would be lost";
                return Err(word.refuse(problem, "write it as in out:c.npy:64x32"));
            }
            Some(("inout", path)) => (word.file(path.as_ref(), limit)?, Some(path.into())),
            _ if text.to_ascii_lowercase().ends_with(".npy") || Path::new(text).exists() => {
                (word.file(text.as_ref(), limit)?, None)
            }
            _ => (word.numbers(text)?, None),
        };
        // What is too large even without padding is left for the device to refuse.
        let padded = if array.size() > limit { None } else { word.padded(text, &array)? };
        let size = padded.as_ref().map_or(array.size(), layout::padded_bytes);
        let bytes = device.shared_buffer(size as usize)?;
        match &padded {
            _ if array.bytes.is_empty() => stream.fill(&bytes, 0)?,
            None => stream.upload(&bytes, &array.bytes)?,
            Some(padded) => {
                let mut spread = vec![0; size as usize];
                layout::copy((&array.layout(), &array.bytes), (padded, &mut spread));
                stream.upload(&bytes, &spread)?;
            }
        }
        let element = array.element().or(parameter.element).unwrap_or(ElementType::U8);
        Ok(Self::Buffer { bytes, element, saved: saved.map(|path| Saved { path, array, padded }) })
    }

    pub fn arg(&self) -> exec::Result<Arg<'_>> {
        match self {
            Self::Value(value) => Ok((*value).into()),
            Self::Buffer { bytes, element, .. } => Arg::typed(bytes, *element),
        }
    }

    /// The file that it is saved in, if it is an output that is not printed.
    pub fn file(&self) -> Option<&Path> {
        match self {
            Self::Buffer { saved: Some(Saved { path, .. }), .. } if path != PRINT => Some(path),
            _ => None,
        }
    }
}

/// Writes or prints the outputs. No file is changed unless all can be.
pub fn save(arguments: &[Argument], stream: &mut Stream) -> Result<(), Failure> {
    let (mut files, mut printed) = (Vec::new(), Vec::new());
    for argument in arguments {
        let Argument::Buffer { bytes, saved: Some(saved), .. } = argument else { continue };
        let (mut array, downloaded) = (saved.array.clone(), stream.download(bytes)?);
        match &saved.padded {
            None => array.bytes = downloaded,
            Some(padded) => {
                array.bytes.resize(array.size() as usize, 0);
                layout::copy((padded, &downloaded), (&array.layout(), &mut array.bytes));
            }
        }
        match argument.file() {
            Some(path) => files.push((path, npy::encode(&array))),
            None => printed.push(array),
        }
    }
    output::write_all(&files)?;
    for array in printed {
        let width = match array.element() {
            Some(_) => array.shape.last().copied().unwrap_or(1),
            None => layout::numbers(&array.item).count(),
        };
        let mut values = array.values().map(|value| value.to_string()).peekable();
        while values.peek().is_some() {
            terminal::out(Vec::from_iter(values.by_ref().take(width)).join(" "));
        }
    }
    Ok(())
}
