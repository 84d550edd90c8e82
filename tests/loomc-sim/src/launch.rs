//! Launch programs. One is text: the export's name, then a kernel's launch region.

use std::collections::{BTreeMap, HashMap};

use crate::abi::{self, Allocator, Dimension3, LaunchConfigFunction, StringView};
use crate::objects::*;
use crate::results::Sequence;
use crate::text::{Kernel, between};

const FUNCTION: u64 = 0xf00;

struct Program(Vec<String>);

pub fn program(kernel: &Kernel, values: &BTreeMap<String, String>) -> Vec<u8> {
    let mut text = format!("{}\n{}", kernel.export, kernel.launch.join("\n"));
    for (key, value) in values {
        text = text.replace(&format!("config.get @{key} "), &format!("index.constant {value} "));
    }
    text.into()
}

fn evaluate(lines: &[String], workload: &[u64]) -> Outcome<abi::LaunchConfig> {
    let refuse = |message: String| Failure::Status(INVALID_ARGUMENT, message);
    let sizes: Vec<_> = lines[0].split_whitespace().collect();
    if sizes.len() != workload.len() {
        return Err(refuse(format!("expected {} workload values", sizes.len())));
    }
    let mut known: HashMap<_, _> = sizes.into_iter().zip(workload.iter().copied()).collect();
    for line in &lines[1..] {
        let words: Vec<_> = line.split([' ', ',']).filter(|word| !word.is_empty()).collect();
        let value = match words[..] {
            [_, "=", "index.constant", number, ..] => number.parse().ok(),
            [_, "=", "index.add", a, b, ..] => known[a].checked_add(known[b]),
            [_, "=", "index.sub", a, b, ..] => known[a].checked_sub(known[b]),
            [_, "=", "index.mul", a, b, ..] => known[a].checked_mul(known[b]),
            [_, "=", "index.div", a, b, ..] => known[a].checked_div(known[b]),
            ["kernel.launch.config", ..] => {
                let sides = |name| {
                    let mut names = between(line, name, ')').unwrap().split(", ");
                    let mut next = || {
                        u32::try_from(known[names.next().unwrap()])
                            .map_err(|error| refuse(error.to_string()))
                    };
                    Outcome::Ok(Dimension3 { x: next()?, y: next()?, z: next()? })
                };
                return Ok(abi::LaunchConfig {
                    workgroup_count: sides("workgroups(")?,
                    workgroup_size: sides("workgroup_size(")?,
                    workgroup_cluster_size: Dimension3 { x: 1, y: 1, z: 1 },
                    workgroup_storage_bytes: if is_set("more-lds") { 1024 } else { 0 },
                    ..Default::default()
                });
            }
            _ => return Err(Failure::Misuse(format!("`{line}` is not modelled"))),
        };
        known.insert(words[0], value.ok_or_else(|| refuse(format!("`{line}` overflows")))?);
    }
    Err(Failure::Misuse("the launch region has no configuration".into()))
}

entries! {
    fn loomc_launch_config_program_load(
        artifact: *const abi::Artifact,
        allocator: Allocator,
        out: *mut usize,
    ) {
        let artifact = array(artifact, 1)?[0];
        let kind = (artifact.kind, &*string(artifact.format)?);
        ensure!(kind == (abi::ARTIFACT_KIND_LAUNCH_CONFIG, "loombc"), "not a launch program");
        let bytes = get::<Sequence>(artifact.contents as usize)?;
        let lines = String::from_utf8_lossy(&bytes.0).lines().map(str::to_owned).collect();
        create(allocator, out, Program(lines))
    }

    fn loomc_launch_config_program_lookup_function(
        program: usize,
        name: StringView,
        out: *mut LaunchConfigFunction,
    ) {
        let name = string(name)?;
        if get::<Program>(program)?.0[0] != name {
            return Err(Failure::Status(NOT_FOUND, format!("no export '{name}'")));
        }
        put(out, LaunchConfigFunction { value: FUNCTION })
    }

    fn loomc_launch_config_program_invoke(
        program: usize,
        function: LaunchConfigFunction,
        workload: *const u64,
        count: usize,
        out: *mut abi::LaunchConfig,
    ) {
        let (program, _alone) = exclusive::<Program>(program)?;
        ensure!(function.value == FUNCTION, "the function was not looked up");
        options(out)?;
        put(out, evaluate(&program.0[1..], &array(workload, count)?)?)
    }
}

releases! { loomc_launch_config_program_release: Program }
