//! The arguments of `hrx run`: from words to buffers, and back to files.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use hrx::exec::{
    self, Access, Arg, Array, Buffer, ElementType, Parameter, ParameterKind, Scalar, Stream,
};
use hrx::internal::terminal;

use super::{npy, output};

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
    Buffer { bytes: Buffer<u8>, element: ElementType, saved: Option<(PathBuf, Vec<usize>)> },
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
}

impl Word<'_> {
    fn refuse(&self, problem: impl Into<String>, hint: impl Into<String>) -> Failure {
        let Self { index, parameter } = *self;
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
        Ok(Array::from_bytes(element, bytes).expect("it holds whole elements"))
    }

    fn file(&self, path: &Path, limit: u64) -> Result<(Array, Vec<usize>), Failure> {
        let (array, shape) = npy::read(path, limit)?;
        match (self.parameter.element, array.element()) {
            // NumPy has no bfloat16, so files hold its bits.
            (Some(ElementType::Bf16), ElementType::U16) => {
                let array = Array::from_bytes(ElementType::Bf16, array.bytes().to_vec());
                Ok((array.expect("both types have two bytes"), shape))
            }
            (Some(wanted), found) if wanted != found => Err(self.refuse(
                format!("{} holds {found}", path.display()),
                format!("save it with `.astype(\"{}\")`", npy::descriptor(wanted)),
            )),
            _ => Ok((array, shape)),
        }
    }

    /// Reads the `FILE:SHAPE[:TYPE]` of an output.
    fn output(&self, text: &str) -> Result<(PathBuf, Vec<usize>, ElementType), Failure> {
        let form = "write it as in out:c.npy:64x32:f32";
        let typed =
            text.rsplit_once(':').and_then(|(rest, name)| Some((rest, element_named(name)?)));
        let (rest, element) = (typed.or(Some(text).zip(self.parameter.element)))
            .ok_or_else(|| self.refuse("the code does not give its type", form))?;
        let parts = rest.rsplit_once(':').filter(|(path, _)| !path.is_empty());
        let (path, shape): (_, Vec<_>) = (parts
            .and_then(|(path, shape)| Some((path, dimensions(shape)?))))
        .ok_or_else(|| self.refuse(format!("out:{text} lacks a file or a shape"), form))?;
        if shape.len() > npy::MAX_DIMENSIONS {
            let problem = format!("its shape has over {} dimensions", npy::MAX_DIMENSIONS);
            return Err(self.refuse(problem, form));
        }
        Ok((path.into(), shape, element))
    }
}

impl Argument {
    /// Reads one word, and queues the upload of what it names.
    pub fn new(
        index: usize,
        text: &str,
        parameter: &Parameter,
        stream: &mut Stream,
    ) -> Result<Self, Failure> {
        let word = Word { index, parameter };
        let ParameterKind::Buffer { access, .. } = parameter.kind else {
            return match word.numbers(text)?.iter().collect::<Vec<_>>()[..] {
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
            Some(("out", rest)) => {
                let (path, shape, element) = word.output(rest)?;
                let size = shape.iter().fold(element.size(), |all, &one| all.saturating_mul(one));
                let bytes = device.shared_buffer(size)?;
                stream.fill(&bytes, 0)?;
                return Ok(Self::Buffer { bytes, element, saved: Some((path, shape)) });
            }
            _ if access == Access::Write && !text.starts_with("inout:") => {
                let problem = "what the kernel writes would be lost";
                return Err(word.refuse(problem, "write it as in out:c.npy:64x32"));
            }
            Some(("inout", path)) => {
                let (array, shape) = word.file(path.as_ref(), limit)?;
                (array, Some((path.into(), shape)))
            }
            _ if text.to_ascii_lowercase().ends_with(".npy") || Path::new(text).exists() => {
                (word.file(text.as_ref(), limit)?.0, None)
            }
            _ => (word.numbers(text)?, None),
        };
        let bytes = device.shared_buffer(array.bytes().len())?;
        stream.upload(&bytes, array.bytes())?;
        Ok(Self::Buffer { bytes, element: array.element(), saved })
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
            Self::Buffer { saved: Some((path, _)), .. } if path != PRINT => Some(path),
            _ => None,
        }
    }
}

/// Writes or prints the outputs. No file is changed unless all can be.
pub fn save(arguments: &[Argument], stream: &mut Stream) -> Result<(), Failure> {
    let (mut files, mut printed) = (Vec::new(), Vec::new());
    for argument in arguments {
        let Argument::Buffer { bytes, element, saved: Some((_, shape)) } = argument else {
            continue;
        };
        let array = Array::from_bytes(*element, stream.download(bytes)?);
        let array = array.expect("it holds whole elements");
        match argument.file() {
            Some(path) => files.push((path, npy::encode(&array, shape))),
            None => printed.push((array, shape.last().copied().unwrap_or(1))),
        }
    }
    output::write_all(&files)?;
    for (array, width) in printed {
        let mut values = array.iter().map(|value| value.to_string());
        while values.len() > 0 {
            terminal::out(Vec::from_iter(values.by_ref().take(width)).join(" "));
        }
    }
    Ok(())
}
