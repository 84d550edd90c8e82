//! Misuse is a typed error, and leaves the stream as it was.

use hrx::exec::{Arg, Error, Grid, ParameterKind, Result, args};

use crate::{Rig, Subject, WORKGROUP, sums, values};

cases![
    wrong_arguments_are_refused,
    launches_past_the_limits_are_refused,
    bad_ranges_are_refused,
    another_devices_objects_are_refused,
    truncated_artifacts_are_refused,
];

/// Tries a launch on the stream and in a graph, which must answer alike.
#[allow(unsafe_code)]
fn launch(rig: &mut Rig, grid: impl Into<Grid>, args: &[Arg<'_>]) -> Result<()> {
    let mut grid = grid.into();
    grid.workgroup.get_or_insert([WORKGROUP, 1, 1]);
    // SAFETY: the callers pass 0 for `n`, so a launch that got through would touch nothing.
    let (direct, node) = unsafe {
        let graph = &mut rig.device.graph();
        (rig.stream.dispatch(&rig.add.0, grid, args), graph.dispatch(&rig.add.0, grid, args))
    };
    assert_eq!(format!("{direct:?}"), format!("{node:?}"));
    direct
}

fn wrong_arguments_are_refused(subject: &Subject) -> Result<()> {
    let rig = &mut subject.open()?;
    let host = values(1, 64);
    let (x, out) = (&rig.stream.buffer_from(&host)?, &rig.device.buffer::<f32>(64)?);
    refused!(launch(rig, 1, args![x, x, out]), ArgumentCount { expected: 4, given: 3, .. });
    refused!(launch(rig, 1, args![x, x, out, 0u32, 0u32]), ArgumentCount { given: 5, .. });
    refused!(launch(rig, 1, args![x, 1.0f32, out, 0u32]), ArgumentType { index: 1, .. });
    refused!(launch(rig, 1, args![x, x, out, 0u8]), ArgumentType { index: 3, .. });
    refused!(launch(rig, 1, args![x, x, out, x]), ArgumentType { index: 3, .. });
    refused!(launch(rig, 1, args![x, x, out.slice(..0)?, 0u32]), ArgumentType { index: 2, .. });
    let first = rig.add.0.signature().parameters[0].clone();
    if first.element.is_some() {
        refused!(
            launch(rig, 1, args![x.view().cast::<u32>()?, x, out, 0u32]),
            ArgumentType { index: 0, .. }
        );
    }
    if matches!(first.kind, ParameterKind::Buffer { alignment: 8.., .. }) {
        refused!(launch(rig, 1, args![x.slice(1..)?, x, out, 0u32]), Misaligned { index: 0, .. });
    }
    rig.add.on(&mut rig.stream, [x, x, out])?;
    assert_eq!(rig.stream.download(out)?, sums(&host, 1, &host));
    Ok(())
}

fn launches_past_the_limits_are_refused(subject: &Subject) -> Result<()> {
    let rig = &mut subject.open()?;
    let (x, out) = (rig.device.buffer::<f32>(64)?, rig.device.buffer::<f32>(64)?);
    let (args, limits) =
        (args![Arg::read(&x), Arg::read(&x), &out, 0u32], rig.device.info().limits);
    for axis in 0..3 {
        let along =
            |size| -> [u32; 3] { std::array::from_fn(|each| if each == axis { size } else { 1 }) };
        refused!(launch(rig, along(0), args), EmptyDispatch { .. });
        if let Some(size) = limits.groups[axis].checked_add(1) {
            refused!(launch(rig, along(size), args), OverLimit { .. });
        }
        let wide = Grid::from(1).with_workgroup(along(limits.workgroup_size[axis] + 1));
        refused!(launch(rig, wide, args), OverLimit { .. } | Error::WrongWorkgroup { .. });
    }
    refused!(launch(rig, u32::MAX, args), OverLimit { .. });
    rig.stream.synchronize()?;
    Ok(())
}

fn bad_ranges_are_refused(subject: &Subject) -> Result<()> {
    let Rig { mut stream, device, .. } = subject.open()?;
    let buffer = stream.buffer_from(&[7u16; 10])?;
    refused!(buffer.slice(..11), OutOfRange { start: 0, end: 11, len: 10, .. });
    refused!(buffer.slice(4..8)?.slice(2..5), OutOfRange { len: 4, .. });
    refused!(buffer.slice(..=usize::MAX), OutOfRange { .. });
    refused!(buffer.slice(1..5)?.cast::<u32>(), InvalidCast { .. });
    refused!(stream.upload(&buffer, &[0; 9]), LengthMismatch { to: 10, from: 9, .. });
    refused!(stream.copy(buffer.slice(..2)?, buffer.slice(5..)?), LengthMismatch { .. });
    refused!(stream.copy(buffer.slice(..5)?, buffer.slice(4..9)?), Overlap { .. });
    refused!(device.graph().copy(&buffer, &buffer), Overlap { .. });
    refused!(stream.read(&buffer)?.wait_into(&mut [0; 3]), LengthMismatch { .. });
    refused!(device.buffer::<u8>(0), EmptyBuffer);
    refused!(device.buffer::<u64>(usize::MAX), OverLimit { .. });
    refused!(stream.scratch::<u64>(usize::MAX), OverLimit { .. });
    assert_eq!(stream.download(&buffer)?, [7; 10]);
    Ok(())
}

fn another_devices_objects_are_refused(subject: &Subject) -> Result<()> {
    let (rig, mut other) = (&mut subject.open()?, subject.open()?);
    let (own, foreign) = (&rig.device.buffer::<f32>(64)?, &other.device.buffer::<f32>(64)?);
    refused!(
        launch(rig, 1, args![Arg::read(own), Arg::read(own), foreign, 0u32]),
        ForeignDevice { what: "buffer", .. }
    );
    refused!(other.add.on(&mut rig.stream, [own, own, own]), ForeignDevice { what: "kernel", .. });
    refused!(rig.stream.fill(foreign, 0.0), ForeignDevice { .. });
    refused!(rig.stream.copy(own, foreign), ForeignDevice { .. });
    refused!(rig.stream.upload(foreign, &[0.0; 64]), ForeignDevice { .. });
    refused!(rig.stream.read(foreign), ForeignDevice { .. });
    refused!(rig.device.graph().copy(foreign, own), ForeignDevice { .. });
    refused!(
        rig.stream.launch(&other.device.graph().finish()?),
        ForeignDevice { what: "graph", .. }
    );
    if rig.device.info().timestamps {
        refused!(rig.stream.timestamp()?.since(&other.stream.timestamp()?), ForeignDevice { .. });
    }
    Ok(())
}

fn truncated_artifacts_are_refused(subject: &Subject) -> Result<()> {
    let (code, entry) = (subject.add.code(), &subject.add.report().signature.entry);
    subject.open()?.device.load(&crate::artifact(code, Some(entry))?)?;
    for len in 0..code.len() {
        refused!(
            crate::artifact(&code[..len], Some(entry)),
            TruncatedArtifact { .. } | Error::InvalidArtifact { .. } | Error::UnknownFormat
        );
    }
    Ok(())
}
