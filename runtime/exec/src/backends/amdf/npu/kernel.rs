//! An NPU image in its own context, and one run of it.

use std::sync::{Arc, Mutex};

use hrx_install::sync::lock;

use crate::backends::amdf::abi;
use crate::backends::amdf::api::{Handle, check, enumerate, leak_on_failure};
use crate::backends::amdf::buffer::Buffer;
use crate::backends::amdf::instance::Device;
use crate::backends::amdf::memory::{Kind, Memory};
use crate::code::amd::xdna::{Array, Xdna};
use crate::error::{Error, Result};
use crate::limits::within;
use crate::memory::allocation::own;
use crate::memory::arg::Value;
use crate::traits::{self, Dispatch};

const WAIT_NANOSECONDS: u64 = 1_000_000_000;

/// A share of the array.
struct Context {
    raw: Handle<abi::XdnaContext>,
    xdna: abi::XdnaApi,
    device: Arc<Device>,
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: its queue and its memory hold it, so they are gone.
        leak_on_failure(unsafe { status!(self.xdna, context_destroy(self.raw.0)) }, &self.device);
    }
}

pub struct Kernel(Arc<Loaded>);

impl traits::Kernel for Kernel {}

struct Loaded {
    image: Xdna,
    queue: Handle<abi::KernelQueue>,
    /// Locked for the whole of a run, so that addresses are patched only while the NPU is idle.
    state: Mutex<State>,
    storage: Arc<[Memory]>,
    context: Arc<Context>,
}

enum State {
    Empty,
    /// The storage holds these bindings' addresses.
    Bound(Arc<[u64]>),
    /// A run was submitted and not seen to end, so the NPU may still use the storage.
    Unfinished,
}

impl Kernel {
    pub fn load(device: &Arc<Device>, image: Xdna) -> Result<Self> {
        let xdna =
            device.instance.tables.xdna.expect("an NPU is listed as usable only with its table");
        // SAFETY: the device is a live NPU.
        let abi::XdnaDeviceInfo { array, context: limits, instruction, .. } =
            unsafe { output!(xdna, device_query_info(device.raw.0))? };
        within("the number of NPU columns", image.columns, limits.maximum_column_count)?;
        image.fits(Array {
            columns: array.column_count,
            rows: array.row_count,
            instruction_alignment: instruction.address_alignment,
            max_instruction_bytes: instruction.maximum_byte_length,
        })?;
        if image.bindings.iter().flatten().any(|binding| binding.coherent) {
            return Err(Error::Unsupported {
                what: "a host-coherent binding".into(),
                by: "the NPU".into(),
            });
        }

        let info = abi::XdnaContextCreateInfo {
            logical_column_count: image.columns,
            physical_column_origin: abi::XDNA_PHYSICAL_COLUMN_ORIGIN_ANY,
            acceptable_scheduling_modes: abi::XDNA_SCHEDULING_MODE_TIME_SLICED,
            ..Default::default()
        };
        // SAFETY: the device is a live NPU.
        let raw = unsafe { output!(xdna, context_create(device.raw.0, &info))? };
        let context = Arc::new(Context { raw: Handle(raw), xdna, device: device.clone() });
        // SAFETY: the context is live, and `enumerate` passes an array of that capacity.
        let scopes =
            enumerate("context_enumerate_memory_scopes", |capacity, array, total| unsafe {
                status!(xdna, context_enumerate_memory_scopes(raw, capacity, array, total))
            })?;
        let storage = image.storage.iter().map(|needs| match needs.commands {
            true => {
                Memory::commands(device, context.clone(), &scopes, needs.bytes, needs.alignment)
            }
            false => Memory::new(&[device], Kind::System, needs.bytes, needs.alignment),
        });
        let storage = storage.collect::<Result<_>>()?;

        let info = abi::XdnaKernelQueueCreateInfo {
            queue_family_ordinal: device.engine.family,
            ..Default::default()
        };
        // SAFETY: the context is live, and the family is its device's.
        let queue = Handle(unsafe { output!(xdna, kernel_queue_create(raw, &info))? });
        Ok(Self(Arc::new(Loaded {
            image,
            queue,
            state: Mutex::new(State::Empty),
            storage,
            context,
        })))
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        let status = match *lock(&self.state) {
            State::Unfinished => abi::STATUS_CODE_BUSY,
            // SAFETY: the queue is idle, and nothing else has it.
            _ => unsafe { status!(self.context.device.core(), kernel_queue_destroy(self.queue.0)) },
        };
        leak_on_failure(status, &self.storage);
        leak_on_failure(status, &self.context);
    }
}

/// A kernel with checked bindings. The layer above keeps their buffers.
#[derive(Clone)]
pub struct Run {
    kernel: Arc<Loaded>,
    bindings: Arc<[u64]>,
}

impl Run {
    pub fn new(dispatch: &Dispatch) -> Result<Self> {
        let Kernel(kernel) = own(dispatch.kernel);
        within(
            "the number of workgroups of an NPU kernel",
            dispatch.groups.into_iter().max().unwrap_or(1),
            1u32,
        )?;
        let mut bindings = Vec::new();
        for (index, (arg, binding)) in dispatch.args.iter().zip(&kernel.image.bindings).enumerate()
        {
            let (Value::Buffer { region, .. }, Some(binding)) = (arg.0, binding) else {
                bindings.push(0);
                continue;
            };
            let wrong = |expected: String, given: String| Error::ArgumentType {
                index,
                expected,
                given,
                kernel: None,
            };
            let Some(base) = region.memory::<Buffer>().npu_address else {
                return Err(wrong(
                    "a buffer from `Device::shared_buffer`".into(),
                    "one that the NPU cannot reach".into(),
                ));
            };
            if !(binding.min_offset..=binding.max_offset).contains(&region.offset) {
                let expected = format!(
                    "a view that starts between bytes {} and {}",
                    binding.min_offset, binding.max_offset
                );
                return Err(wrong(expected, format!("one that starts at {}", region.offset)));
            }
            if !(base + region.offset).is_multiple_of(binding.alignment) {
                return Err(Error::Misaligned {
                    index,
                    offset: region.offset,
                    alignment: binding.alignment,
                    kernel: None,
                });
            }
            bindings.push(base + region.offset);
        }
        kernel.image.check(&bindings)?;
        Ok(Self { kernel: kernel.clone(), bindings: bindings.into() })
    }

    /// Runs it and waits for it.
    pub fn execute(&self) -> Result<()> {
        let Loaded { image, queue, state, storage, context } = &*self.kernel;
        let mut state = lock(state);
        match std::mem::replace(&mut *state, State::Empty) {
            State::Bound(bindings) if bindings == self.bindings => {}
            State::Bound(_) => self.bind(|index| image.is_bound(index))?,
            State::Empty => self.bind(|_| true)?,
            State::Unfinished => {
                *state = State::Unfinished;
                return Err(Error::DeviceLost {
                    cause: "an earlier run of this NPU kernel never ended".into(),
                });
            }
        }

        // Always invocation zero: another context may have had the array since the last run.
        let command = abi::XdnaKernelCommand {
            memory: storage[image.command.storage].raw.0,
            byte_offset: image.command.offset,
            byte_length: image.command.bytes,
            ..Default::default()
        };
        let info = abi::XdnaKernelQueueSubmissionInfo {
            command_count: 1,
            commands: &command,
            ..Default::default()
        };
        // SAFETY: the commands are this context's, and the state keeps them until the run has ended.
        let submission = unsafe { output!(context.xdna, kernel_queue_submit(queue.0, &info))? };
        *state = State::Unfinished;
        loop {
            // SAFETY: the submission is this queue's.
            match unsafe {
                status!(
                    context.device.core(),
                    kernel_queue_wait(queue.0, submission, WAIT_NANOSECONDS, 0)
                )
            } {
                abi::STATUS_CODE_DEADLINE_EXCEEDED => {}
                status => break check("kernel_queue_wait", status)?,
            }
        }
        *state = State::Bound(self.bindings.clone());
        Ok(())
    }

    /// Writes and flushes the `chosen` pieces of storage.
    fn bind(&self, chosen: impl Fn(usize) -> bool) -> Result<()> {
        let Loaded { image, storage, .. } = &*self.kernel;
        let addresses: Vec<_> = storage.iter().map(Memory::address).collect();
        for (index, memory) in storage.iter().enumerate().filter(|(index, _)| chosen(*index)) {
            // SAFETY: the caller holds the state's lock, and the NPU is idle.
            unsafe {
                memory.modify(0, memory.bytes, |bytes| {
                    image.load(index, bytes, &addresses, &self.bindings)
                })??
            };
        }
        Ok(())
    }
}
