//! Devices, buffers, views and transfers.

use std::fmt::Debug;
use std::io::Read;

use hrx::exec::{self, Device, DeviceKind, OwnedView, Plain, Result, Selector, Stream, bf16, f16};

use crate::{Random, Rig, Subject, sums, values};

cases![
    devices_are_listed_and_chosen,
    fills_keep_to_their_view,
    copies_and_uploads_take_any_alignment,
    views_nest_and_cast,
    large_transfers_reuse_staging_safely,
    a_read_sees_its_place_in_the_stream,
    a_kernel_keeps_to_its_views,
    work_outlives_whatever_is_dropped,
    buffers_hold_arrays_and_structures,
    owned_views_keep_their_memory,
    uploads_come_from_a_reader,
];

/// Fills every short range of a small buffer, whatever its alignment, and checks the rest too.
fn fill_ranges<T: Plain + PartialEq + Debug>(stream: &mut Stream, old: T, new: T) -> Result<()> {
    const ROW: usize = 16;
    let ranges: Vec<_> = (0..5).flat_map(|at| (0..11).map(move |len| at..at + len)).collect();
    let mut expected = vec![old; ROW * ranges.len()];
    let buffer = stream.buffer_from(&expected)?;
    for (row, range) in ranges.into_iter().enumerate() {
        stream.fill(buffer.slice(row * ROW..)?.slice(range.clone())?, new)?;
        expected[row * ROW..][range].fill(new);
    }
    assert_eq!(stream.download(&buffer)?, expected);
    Ok(())
}

fn devices_are_listed_and_chosen(subject: &Subject) -> Result<()> {
    let all = exec::devices(&subject.bundle)?;
    let info = subject.open()?.device.info().clone();
    assert_eq!(all[info.index], info);
    assert!(info.runs(&info.target) && !info.name.is_empty());
    let open = |selector| Device::open(&subject.bundle, selector);
    assert_eq!(*open(Selector::Index(info.index))?.info(), info);
    refused!(open(Selector::Index(all.len())), NoDevice { .. });
    refused!(open(Selector::Target("gfx0".into())), NoDevice { .. });
    for selector in [Selector::Gpu, Selector::Target(info.target)] {
        match all.iter().all(|each| each.kind == DeviceKind::Cpu) {
            true => refused!(open(selector), NoDevice { .. }),
            false => assert_ne!(open(selector)?.info().kind, DeviceKind::Cpu),
        }
    }
    Ok(())
}

fn fills_keep_to_their_view(subject: &Subject) -> Result<()> {
    let stream = &mut subject.open()?.stream;
    fill_ranges(stream, 1u8, 0xa5)?;
    fill_ranges(stream, -1i16, 0x1234)?;
    fill_ranges(stream, f16::ONE, f16::PI)?;
    fill_ranges(stream, bf16::ONE, bf16::E)?;
    fill_ranges(stream, 1.5f32, -2.25)?;
    fill_ranges(stream, 7u64, 0x0102_0304_0506_0708)?;
    Ok(())
}

fn copies_and_uploads_take_any_alignment(subject: &Subject) -> Result<()> {
    let Rig { mut stream, .. } = subject.open()?;
    let mut random = Random(1);
    let mut host: Vec<u8> = (0..2048).map(|_| random.below(256) as u8).collect();
    let buffer = stream.buffer_from(&host)?;
    for round in 0..300 {
        let (low, high, len) = (random.below(512), 1024 + random.below(512), random.below(500));
        let (from, to) = if round % 2 == 0 { (low, high) } else { (high, low) };
        stream.copy(buffer.slice(to..to + len)?, buffer.slice(from..from + len)?)?;
        host.copy_within(from..from + len, to);
        let fresh = &mut host[from..from + len / 4];
        fresh.fill_with(|| random.below(256) as u8);
        stream.upload(buffer.slice(from..from + len / 4)?, fresh)?;
    }
    assert_eq!(stream.download(buffer.slice(3..2045)?)?, host[3..2045]);
    Ok(())
}

fn views_nest_and_cast(subject: &Subject) -> Result<()> {
    let Rig { mut stream, .. } = subject.open()?;
    let buffer = stream.buffer_from(&Vec::from_iter(0..100u32))?;
    let inner = buffer.slice(10..90)?.slice(5..=20)?.slice(..2)?;
    assert_eq!(stream.download(inner)?, [15, 16]);
    assert_eq!(stream.download(inner.cast::<u16>()?)?, [15, 0, 16, 0]);
    assert_eq!(stream.download(buffer.slice(100..)?)?, [0u32; 0]);
    Ok(())
}

fn large_transfers_reuse_staging_safely(subject: &Subject) -> Result<()> {
    let Rig { mut stream, device, .. } = subject.open()?;
    let len = (9 << 18) + 3;
    let buffers = [device.buffer::<u32>(len)?, device.shared_buffer(len)?];
    let host = Vec::from_iter(0..len as u32 + 1);
    for (shift, buffer) in buffers.iter().enumerate() {
        stream.upload(buffer, &host[shift..][..len])?;
    }
    for (shift, buffer) in buffers.iter().enumerate() {
        assert!(stream.download(buffer)? == host[shift..][..len]);
    }
    Ok(())
}

fn a_read_sees_its_place_in_the_stream(subject: &Subject) -> Result<()> {
    let Rig { mut stream, device, .. } = subject.open()?;
    let buffer = device.buffer(1000)?;
    let mut reads = Vec::new();
    for seed in 0..8 {
        stream.upload(&buffer, &values(seed, 1000))?;
        reads.push((seed, stream.read(&buffer)?));
    }
    for (seed, read) in reads.into_iter().rev() {
        assert_eq!(read.wait()?, values(seed, 1000));
    }
    Ok(())
}

fn a_kernel_keeps_to_its_views(subject: &Subject) -> Result<()> {
    let Rig { mut stream, device, add } = subject.open()?;
    let step = (device.info().limits.binding_alignment as usize).max(256);
    let mut host = values(1, 5 * step);
    let buffer = stream.buffer_from(&host)?;
    let [x, y, sum] = [step, 4 * step, 2 * step].map(|start| start..start + 101);
    let expected = sums(&host[x.clone()], 1, &host[y.clone()]);
    host[sum.clone()].copy_from_slice(&expected);
    add.on(&mut stream, [buffer.slice(x)?, buffer.slice(y)?, buffer.slice(sum)?])?;
    assert_eq!(stream.download(&buffer)?, host);
    Ok(())
}

fn work_outlives_whatever_is_dropped(subject: &Subject) -> Result<()> {
    let (x, y) = (values(1, 1000), values(2, 1000));
    let (rig, read) = subject.while_busy(
        |_| Ok(()),
        |Rig { stream, device, .. }, ()| {
            let add = crate::Add(device.load(&subject.add)?);
            let (x, y, sum) =
                (stream.buffer_from(&x)?, stream.buffer_from(&y)?, device.buffer(1000)?);
            add.on(stream, [&x, &y, &sum])?;
            stream.read(&sum)
        },
    )?;
    drop(rig);
    assert_eq!(read.wait()?, sums(&x, 1, &y));
    Ok(())
}

/// Its size is no multiple of four, as with a block of quantised weights.
#[derive(Clone, Copy, Debug, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Block {
    scale: u16,
    weights: [u8; 8],
}

impl Plain for Block {}

fn buffers_hold_arrays_and_structures(subject: &Subject) -> Result<()> {
    let Rig { mut stream, add, .. } = subject.open()?;
    let block = |scale| Block { scale, weights: [1, 2, 3, 4, 5, 6, 7, scale as u8] };
    fill_ranges(&mut stream, block(9), block(0x1234))?;
    fill_ranges(&mut stream, [0u8; 3], [1, 2, 3])?;

    let rows = stream.buffer_from(&[[1.0f32, 2.0, 3.0, 4.0], [5.0, 6.0, 7.0, 8.0]])?;
    let sum = stream.scratch::<[f32; 4]>(2)?;
    add.on(&mut stream, [rows.view().cast()?, rows.view().cast()?, sum.view().cast()?])?;
    assert_eq!(stream.download(sum.slice(1..)?)?, [[10.0, 12.0, 14.0, 16.0]]);

    // An array may start wherever its numbers may.
    let bytes = stream.buffer_from(&[0u8; 10])?;
    stream.fill(bytes.slice(1..9)?.cast::<[u8; 4]>()?, [1, 2, 3, 4])?;
    assert_eq!(stream.download(&bytes)?, [0, 1, 2, 3, 4, 1, 2, 3, 4, 0]);
    refused!(bytes.slice(..9)?.cast::<Block>(), InvalidStructureCast { size: 10, .. });
    refused!(bytes.slice(1..9)?.cast::<[u16; 2]>(), InvalidStructureCast { offset: 1, .. });
    Ok(())
}

fn owned_views_keep_their_memory(subject: &Subject) -> Result<()> {
    let Rig { mut stream, device, add } = subject.open()?;
    let len = (device.info().limits.binding_alignment as usize).max(64);
    let host = values(1, 2 * len);
    let weights = stream.buffer_from(&host)?;
    let (x, y) = (weights.slice(..len)?.owned(), weights.slice(len..)?.owned());
    drop(weights);
    let sum = OwnedView::from(device.buffer(len)?);
    add.on(&mut stream, [&x, &y.clone(), &sum])?;
    assert_eq!(stream.download(&sum)?, sums(&host[..len], 1, &host[len..]));
    assert_eq!(stream.download(y.slice(1..3)?)?, host[len + 1..len + 3]);
    drop((x, sum));
    assert_eq!(device.budget().used(), 8 * len as u64);
    drop(y);
    assert_eq!(device.budget().used(), 0);
    Ok(())
}

fn uploads_come_from_a_reader(subject: &Subject) -> Result<()> {
    let Rig { mut stream, .. } = subject.open()?;
    // More than one piece of staging.
    let host = Vec::from_iter(0..600_000u32);
    let bytes: &[u8] = bytemuck::cast_slice(&host);
    let mut file = bytes[..5].chain(&bytes[5..]);
    let head = stream.buffer_from_reader::<u32>(10, &mut file)?;
    let rest = stream.buffer_from(&host)?;
    stream.upload_from(rest.slice(..host.len() - 10)?, &mut file)?;
    assert_eq!(stream.download(&head)?, host[..10]);
    assert!(stream.download(&rest)? == [&host[10..], &host[host.len() - 10..]].concat());

    refused!(stream.buffer_from_reader::<u32>(10, &bytes[..39]), Upload { bytes: 40, .. });
    refused!(stream.upload_from(&head, &bytes[..39]), Upload { bytes: 40, .. });
    assert_eq!(stream.download(&head)?, host[..10]);
    Ok(())
}
