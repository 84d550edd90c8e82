//! Allocations, the host's cache in front of them, and the devices' view of them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, RwLock};

use crate::abi::*;
use crate::control;
use crate::world::{Failure, Outcome};

pub const LINE: u64 = 64;
/// Where allocations start, for each kind of address. One used in place of another faults.
const WINDOWS: [u64; 3] = [0x7f00_0000_0000, 0x0a00_0000_0000, 0x0400_0000_0000];

/// Where a kernel finds its own dispatch packet.
pub const PACKET: u64 = 0x7e00_0000_0000;

/// Live allocations, by their offset in a window.
static SPACE: RwLock<BTreeMap<u64, Arc<Allocation>>> = RwLock::new(BTreeMap::new());

/// Anonymous pages, which cost nothing until they are touched.
pub struct Pages(usize, usize);

impl Pages {
    pub fn new(len: u64) -> Self {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: this maps new pages and touches nothing else.
        let start = unsafe {
            libc::mmap(
                std::ptr::null_mut(),
                len as usize,
                libc::PROT_READ | libc::PROT_WRITE,
                flags,
                -1,
                0,
            )
        };
        assert_ne!(start, libc::MAP_FAILED);
        Self(start as usize, len as usize)
    }

    /// New memory holds rubbish. Only the start of a large allocation is damaged, to save time.
    fn poisoned(len: u64) -> Self {
        let pages = Self::new(len.next_multiple_of(LINE));
        // SAFETY: the pages are new and at least this long.
        unsafe { pages.at(0).write_bytes(0xa5, pages.1.min(1 << 20)) };
        pages
    }

    pub fn at(&self, offset: u64) -> *mut u8 {
        (self.0 + offset as usize) as *mut u8
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: these are the pages mapped in `new`.
        unsafe { libc::munmap(self.0 as *mut _, self.1) };
    }
}

pub struct Access {
    pub device: usize,
    pub permissions: u32,
    pub address_kinds: u64,
}

/// The host's cache of memory that is not coherent. It holds every line, for ever, and those of
/// new memory start dirty.
struct Cache {
    lines: Pages,
    /// Each line as it was last filled or written back, to show which bytes the host has changed.
    clean: Pages,
}

pub struct Allocation {
    offset: u64,
    pub len: u64,
    pub scope: usize,
    pub host_visible: bool,
    pub accesses: Vec<Access>,
    memory: Pages,
    cache: Option<Cache>,
    freed: AtomicBool,
}

impl Allocation {
    /// Takes the lowest addresses that are free, with the least alignment allowed.
    pub fn create(
        len: u64,
        alignment: u64,
        scope: usize,
        host: Option<bool>,
        accesses: Vec<Access>,
    ) -> Outcome<Arc<Self>> {
        let mut space = SPACE.write().unwrap();
        let used: u64 = space.values().map(|allocation| allocation.len).sum();
        if used.saturating_add(len) > control::number("memory").unwrap_or(16 << 30) {
            return Err(STATUS_CODE_RESOURCE_EXHAUSTED.into());
        }
        let place = |after: u64| (after + 4096).next_multiple_of(alignment * 2) + alignment;
        let mut offset = place(0);
        for taken in space.values() {
            if offset + len + 4096 <= taken.offset {
                break;
            }
            offset = place(taken.offset + taken.len);
        }
        let allocation = Arc::new(Self {
            offset,
            len,
            scope,
            host_visible: host.is_some(),
            accesses,
            memory: Pages::poisoned(len),
            cache: (host == Some(false)).then(|| Cache {
                lines: Pages::poisoned(len),
                clean: Pages::new(len.next_multiple_of(LINE)),
            }),
            freed: AtomicBool::new(false),
        });
        space.insert(offset, allocation.clone());
        Ok(allocation)
    }

    pub fn free(&self) {
        self.freed.store(true, Ordering::SeqCst);
        SPACE.write().unwrap().remove(&self.offset);
    }

    pub fn addresses(&self, kind: u32) -> Range<u64> {
        let start = WINDOWS[kind as usize] + self.offset;
        start..start + self.len
    }

    pub fn host_pointer(&self) -> *mut u8 {
        self.cache.as_ref().map_or(&self.memory, |cache| &cache.lines).at(0)
    }

    pub fn is_coherent(&self) -> bool {
        self.host_visible && self.cache.is_none()
    }

    fn is_dirty(&self, offset: u64, len: u64) -> bool {
        // SAFETY: callers pass a range within the allocation's lines.
        self.cache.as_ref().is_some_and(|cache| unsafe {
            libc::memcmp(cache.lines.at(offset).cast(), cache.clean.at(offset).cast(), len as usize)
                != 0
        })
    }

    /// Writes back or refills every whole line that the range touches.
    pub fn cache_control(&self, flush: bool, range: Range<u64>) -> Outcome {
        let Some(cache) = &self.cache else { return Ok(()) };
        let start = range.start / LINE * LINE;
        let len = range.end.next_multiple_of(LINE) - start;
        ensure!(
            flush || !self.is_dirty(start, len),
            "missing flush: this would discard the host's writes"
        );
        let (from, to) =
            if flush { (&cache.lines, &self.memory) } else { (&self.memory, &cache.lines) };
        // SAFETY: the three mappings are apart, and each covers the allocation's last line.
        unsafe {
            to.at(start).copy_from_nonoverlapping(from.at(start), len as usize);
            cache.clean.at(start).copy_from_nonoverlapping(cache.lines.at(start), len as usize);
        }
        Ok(())
    }
}

/// One engine's way to memory, through one kind of address.
pub struct Bus {
    device: usize,
    kind: u32,
    /// What lies at [`PACKET`].
    pub packet: [u32; 16],
    /// The allocations used so far, with this device's permissions.
    known: Vec<(Range<u64>, u32, Arc<Allocation>)>,
}

impl Bus {
    pub fn new(device: usize, kind: u32) -> Self {
        Self { device, kind, packet: [0; 16], known: Vec::new() }
    }

    #[inline]
    fn find(&mut self, address: u64) -> Outcome<&(Range<u64>, u32, Arc<Allocation>)> {
        match self.known.iter().position(|(range, ..)| range.contains(&address)) {
            Some(index) => Ok(&self.known[index]),
            None => self.learn(address),
        }
    }

    #[cold]
    fn learn(&mut self, address: u64) -> Outcome<&(Range<u64>, u32, Arc<Allocation>)> {
        let unmapped = || Failure::Fault(format!("{address:#x} is not mapped for this device"));
        let offset = address.wrapping_sub(WINDOWS[self.kind as usize]);
        let space = SPACE.read().unwrap();
        let (_, allocation) = space.range(..=offset).next_back().ok_or_else(unmapped)?;
        let range = allocation.addresses(self.kind);
        let access = allocation
            .accesses
            .iter()
            .find(|a| a.device == self.device && a.address_kinds & 1 << self.kind != 0);
        let permissions =
            access.filter(|_| range.contains(&address)).ok_or_else(unmapped)?.permissions;
        self.known.push((range, permissions, allocation.clone()));
        Ok(self.known.last().unwrap())
    }

    pub fn allocation(&mut self, address: u64) -> Outcome<Arc<Allocation>> {
        Ok(self.find(address)?.2.clone())
    }

    /// Where `len` bytes at `address` are. The pointer is good while this bus lives.
    #[inline]
    pub fn locate(&mut self, address: u64, len: u64, needs: u32) -> Outcome<*mut u8> {
        if (PACKET..PACKET + 64).contains(&address)
            && (needs, address + len <= PACKET + 64) == (MEMORY_ACCESS_READ, true)
        {
            return Ok(self
                .packet
                .as_mut_ptr()
                .cast::<u8>()
                .wrapping_add((address - PACKET) as usize));
        }
        let (range, permissions, allocation) = self.find(address)?;
        if len > range.end - address || permissions & needs != needs {
            return Err(Failure::Fault(format!(
                "{len} bytes at {address:#x} are out of bounds or protected"
            )));
        }
        ensure!(
            !allocation.freed.load(Ordering::Relaxed),
            "early free: {address:#x} is still in use"
        );
        let offset = address - range.start;
        if allocation.is_dirty(offset, len) {
            control::misuse(&format!(
                "missing flush: the host's writes at {address:#x} are still in its cache"
            ));
        }
        Ok(allocation.memory.at(offset))
    }

    #[inline]
    pub fn read_into(&mut self, address: u64, bytes: &mut [u8], needs: u32) -> Outcome {
        let from = self.locate(address, bytes.len() as u64, needs)?;
        // SAFETY: `locate` checked the range.
        unsafe { from.copy_to_nonoverlapping(bytes.as_mut_ptr(), bytes.len()) };
        Ok(())
    }

    pub fn read(&mut self, address: u64, len: u64, needs: u32) -> Outcome<Vec<u8>> {
        self.locate(address, len, needs)?;
        let mut bytes = vec![0; len as usize];
        self.read_into(address, &mut bytes, needs)?;
        Ok(bytes)
    }

    pub fn words(&mut self, address: u64, count: u64, needs: u32) -> Outcome<Vec<u32>> {
        Ok(self
            .read(address, count * 4, needs)?
            .as_chunks()
            .0
            .iter()
            .map(|word| u32::from_le_bytes(*word))
            .collect())
    }

    #[inline]
    pub fn write(&mut self, address: u64, bytes: &[u8]) -> Outcome {
        let to = self.locate(address, bytes.len() as u64, MEMORY_ACCESS_WRITE)?;
        // SAFETY: `locate` checked the range.
        unsafe { to.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Ok(())
    }
}

/// The address in two words, low first.
pub fn address(words: &[u32]) -> u64 {
    u64::from(words[0]) | u64::from(words[1]) << 32
}
