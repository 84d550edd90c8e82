//! The NPU: contexts and kernel queues.

use std::sync::Arc;

use crate::abi::*;
use crate::commands::*;
use crate::control;
use crate::discovery::{self, Model, NPU_TARGET};
use crate::memory::{self, Scope};
use crate::space::{Allocation, Bus, address};
use crate::world::{self, Failure, Outcome, array, c_text, call, fill, get, put};

const ADDRESS_BITS: u64 = (1 << 48) - 4;

pub(crate) struct Context {
    pub device: usize,
    columns: u32,
}

pub(crate) struct Queue {
    context: usize,
    /// Submitted and not yet run: the memory, and the commands' address and length.
    pending: Vec<(Arc<Allocation>, u64, u64)>,
    submitted: u64,
    failed: bool,
}

impl Queue {
    pub fn uses(&self, allocation: &Allocation) -> bool {
        let range = allocation.addresses(MEMORY_ADDRESS_XDNA_DMA);
        self.pending.iter().any(|(memory, at, len)| {
            let mut bus = Bus::new(memory.accesses[0].device, MEMORY_ADDRESS_XDNA_FIRMWARE);
            let words = bus.words(*at, len / 4, MEMORY_ACCESS_EXECUTE).unwrap_or_default();
            std::ptr::eq(&**memory, allocation)
                || words.chunks_exact(2).any(|pair| range.contains(&(address(pair) & ADDRESS_BITS)))
        })
    }
}

pub(crate) fn table() -> XdnaApi {
    XdnaApi {
        endpoint_query_info: Some(endpoint_info),
        device_create: Some(device_create),
        device_query_info: Some(device_info),
        context_create: Some(context_create),
        context_enumerate_memory_scopes: Some(context_scopes),
        context_destroy: Some(context_destroy),
        kernel_queue_create: Some(queue_create),
        kernel_queue_submit: Some(submit),
        ..XdnaApi::default()
    }
}

pub(crate) fn install(api: &mut Api) {
    api.kernel_queue_wait = Some(wait);
    api.kernel_queue_destroy = Some(queue_destroy);
}

extern "C" fn endpoint_info(endpoint: *mut Endpoint, out: *mut XdnaEndpointInfo) -> Status {
    call("xdna.endpoint_query_info", |world| {
        ensure!(
            world.endpoints.get(endpoint as usize)?.model == Model::Npu,
            "the endpoint is not an NPU"
        );
        fill(
            out,
            XdnaEndpointInfo {
                architecture: 2,
                target_id: c_text(NPU_TARGET),
                ..Default::default()
            },
        )
    })
}

extern "C" fn device_create(
    endpoint: *mut Endpoint,
    info: *const XdnaDeviceCreateInfo,
    out: *mut *mut Device,
) -> Status {
    call("xdna.device_create", |world| {
        get(info)?;
        put(out, discovery::device_create(world, endpoint as usize, true)?)
    })
}

extern "C" fn device_info(device: *mut Device, out: *mut XdnaDeviceInfo) -> Status {
    call("xdna.device_query_info", |world| {
        ensure!(
            world.devices.get(device as usize)?.model == Model::Npu,
            "the device is not an NPU"
        );
        let info = XdnaDeviceInfo {
            array: XdnaArray { column_count: 8, row_count: 6, ..Default::default() },
            context: XdnaContextLimits {
                scheduling_modes: XDNA_SCHEDULING_MODE_TIME_SLICED,
                minimum_column_count: 1,
                maximum_column_count: 8,
                column_count_granularity: 1,
            },
            instruction: XdnaInstructionLimits {
                maximum_byte_length: 1 << 20,
                address_alignment: INSTRUCTION_ALIGNMENT,
                byte_length_granularity: 4,
                format: [2, 1],
            },
            ..Default::default()
        };
        fill(out, info)
    })
}

extern "C" fn context_create(
    device: *mut Device,
    info: *const XdnaContextCreateInfo,
    out: *mut *mut XdnaContext,
) -> Status {
    call("context_create", |world| {
        let info = get(info)?;
        ensure!(
            world.devices.get(device as usize)?.model == Model::Npu,
            "the device is not an NPU"
        );
        ensure!(
            (1..=8).contains(&info.logical_column_count),
            "wrong size: {} columns",
            info.logical_column_count
        );
        ensure!(
            info.physical_column_origin == XDNA_PHYSICAL_COLUMN_ORIGIN_ANY,
            "a fixed origin is not offered"
        );
        ensure!(
            info.acceptable_scheduling_modes & XDNA_SCHEDULING_MODE_TIME_SLICED != 0,
            "only time slicing is offered"
        );
        let context = world
            .contexts
            .add(Context { device: device as usize, columns: info.logical_column_count });
        world.scopes.add::<()>(Scope { kind: MEMORY_SCOPE_KIND_PRIVATE, owner: context as usize });
        put(out, context)
    })
}

extern "C" fn context_scopes(
    context: *mut XdnaContext,
    capacity: u32,
    out: *mut *mut MemoryScope,
    count: *mut u32,
) -> Status {
    call("context_enumerate_memory_scopes", |world| {
        world.contexts.get(context as usize)?;
        memory::scopes_of(world, context as usize, capacity, out, count)
    })
}

extern "C" fn context_destroy(context: *mut XdnaContext) -> Status {
    call("context_destroy", |world| {
        let id = context as usize;
        world.npu_queues.none_left(|queue| queue.context == id)?;
        world.memories.none_left(|memory| {
            world.scopes.get(memory.scope).is_ok_and(|scope| scope.owner == id)
        })?;
        world.scopes.1.retain(|_, scope| scope.owner != id);
        world.contexts.remove(id).map(drop)
    })
}

extern "C" fn queue_create(
    context: *mut XdnaContext,
    info: *const XdnaKernelQueueCreateInfo,
    out: *mut *mut KernelQueue,
) -> Status {
    call("kernel_queue_create", |world| {
        world.contexts.get(context as usize)?;
        ensure!(get(info)?.queue_family_ordinal == 0, "no such family");
        put(
            out,
            world.npu_queues.add(Queue {
                context: context as usize,
                pending: Vec::new(),
                submitted: 0,
                failed: false,
            }),
        )
    })
}

extern "C" fn submit(
    queue: *mut KernelQueue,
    info: *const XdnaKernelQueueSubmissionInfo,
    out: *mut u64,
) -> Status {
    call("kernel_queue_submit", |world| {
        let (info, queue) = (get(info)?, world.npu_queues.get_mut(queue as usize)?);
        let [command] = array(info.commands, info.command_count)?[..] else {
            return Err(misuse!("one command at a time is offered"));
        };
        let memory = world.memories.get(command.memory as usize)?;
        let at = memory.addresses(MEMORY_ADDRESS_XDNA_FIRMWARE).start + command.byte_offset;
        ensure!(
            world.scopes.get(memory.scope)?.owner == queue.context,
            "the commands are not in this context's memory"
        );
        ensure!(
            command.access_ordinal == 0 && at.is_multiple_of(INSTRUCTION_ALIGNMENT.into()),
            "the commands are misaligned"
        );
        ensure!(
            command.byte_length > 0 && command.byte_offset + command.byte_length <= memory.len,
            "wrong size of commands"
        );
        if queue.failed {
            return Err(STATUS_CODE_DEVICE_LOST.into());
        }
        queue.pending.push((memory.clone(), at, command.byte_length));
        // Points only rise; they need not be consecutive.
        queue.submitted += 3;
        put(out, queue.submitted)
    })
}

extern "C" fn wait(queue: *mut KernelQueue, submission: u64, timeout: u64, _poll: u64) -> Status {
    world::wait("kernel_queue_wait", timeout, |world| {
        let queue = world.npu_queues.get_mut(queue as usize)?;
        ensure!(
            (3..=queue.submitted).contains(&submission) && submission.is_multiple_of(3),
            "no submission {submission}"
        );
        if control::flag("hold-npu") {
            return Ok(false);
        }
        let context = world.contexts.get(queue.context)?;
        while let Some((_, at, len)) = queue.pending.first() {
            if queue.failed {
                return Err(STATUS_CODE_DEVICE_LOST.into());
            }
            run(context, *at, *len).inspect_err(|_| queue.failed = true)?;
            queue.pending.remove(0);
        }
        Ok(true)
    })
}

extern "C" fn queue_destroy(queue: *mut KernelQueue) -> Status {
    call("kernel_queue_destroy", |world| {
        ensure!(
            world.npu_queues.get(queue as usize)?.pending.is_empty(),
            "wrong teardown order: the queue has unfinished work"
        );
        world.npu_queues.remove(queue as usize).map(drop)
    })
}

fn run(context: &Context, at: u64, len: u64) -> Outcome {
    control::count("npu-runs");
    if control::take("fault", "npu") {
        return Err(Failure::Fault("as the settings asked".into()));
    }
    let commands = Bus::new(context.device, MEMORY_ADDRESS_XDNA_FIRMWARE).words(
        at,
        len / 4,
        MEMORY_ACCESS_EXECUTE,
    )?;
    ensure!(
        commands.starts_with(&[SET_UP, context.columns]),
        "the commands do not begin by setting up the context's columns"
    );
    let mut bus = Bus::new(context.device, MEMORY_ADDRESS_XDNA_DMA);
    for command in commands.chunks_exact(8).skip(1) {
        let descriptor = |index: usize| {
            let bits = address(&command[2 + 2 * index..]);
            ensure!(
                bits & !ADDRESS_BITS == CONTROL_BITS,
                "a relocation changed a descriptor's control bits"
            );
            Ok(bits & ADDRESS_BITS)
        };
        let count = u64::from(command[1]);
        let (to, words): (u64, Vec<u32>) = match command[0] {
            COPY => (descriptor(1)?, bus.words(descriptor(0)?, count, MEMORY_ACCESS_READ)?),
            ADD_TABLE => {
                let table = bus.words(descriptor(2)?, 4, MEMORY_ACCESS_READ)?;
                let words = bus.words(descriptor(0)?, count, MEMORY_ACCESS_READ)?;
                (
                    descriptor(1)?,
                    words
                        .iter()
                        .zip(table.iter().cycle())
                        .map(|(a, b)| a.wrapping_add(*b))
                        .collect(),
                )
            }
            MATMUL => {
                let mut matrix = |index| -> Outcome<Vec<f32>> {
                    let bytes =
                        bus.read(descriptor(index)?, count * count * 2, MEMORY_ACCESS_READ)?;
                    Ok(bytes
                        .as_chunks()
                        .0
                        .iter()
                        .map(|pair| half::bf16::from_le_bytes(*pair).to_f32())
                        .collect())
                };
                let (a, b, n) = (matrix(0)?, matrix(1)?, count as usize);
                let cell = |i: usize| {
                    (0..n).map(|k| a[i / n * n + k] * b[k * n + i % n]).sum::<f32>().to_bits()
                };
                (descriptor(2)?, (0..n * n).map(cell).collect())
            }
            other => return Err(Failure::Fault(format!("no command {other:#x}"))),
        };
        bus.write(to, &words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>())?;
    }
    Ok(())
}
