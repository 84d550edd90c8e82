//! Live objects, and the checks that every call makes.

use std::any::{Any, type_name};
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CStr, CString, c_char, c_void};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Mutex};

use crate::abi::{Allocator, Status, StringView, Tagged};

pub const INVALID_ARGUMENT: usize = 3;
pub const NOT_FOUND: usize = 5;
pub const UNIMPLEMENTED: usize = 12;
/// Handles leave room for a status's code.
const CODE_MASK: usize = 31;

pub enum Failure {
    /// An answer that a correct client can get.
    Status(usize, String),
    Misuse(String),
}

pub type Outcome<T = ()> = Result<T, Failure>;

macro_rules! ensure {
    ($holds:expr, $($text:tt)*) => {
        let holds: bool = $holds;
        if !holds {
            return Err($crate::objects::Failure::Misuse(format!($($text)*)));
        }
    };
}

/// Exports functions that return a status, whose bodies return an [`Outcome`].
macro_rules! entries {
    ($(fn $name:ident($($argument:tt)*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name($($argument)*) -> $crate::abi::Status {
            $crate::objects::status(stringify!($name), || $body)
        }
    )*};
}

/// Exports functions that release an object of one type.
macro_rules! releases {
    ($($name:ident: $type:ty),* $(,)?) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name(handle: usize) {
            $crate::objects::answer(stringify!($name), (), || $crate::objects::release::<$type>(handle))
        }
    )*};
}

/// A handle is a number that is never used twice, so a stale one is seen.
static OBJECTS: Mutex<BTreeMap<usize, Arc<dyn Any + Send + Sync>>> = Mutex::new(BTreeMap::new());
static BUSY: Mutex<BTreeSet<usize>> = Mutex::new(BTreeSet::new());
static MISUSE: Mutex<Vec<String>> = Mutex::new(Vec::new());
static SETTINGS: LazyLock<Mutex<String>> =
    LazyLock::new(|| Mutex::new(std::env::var("LOOMC_SIM").unwrap_or_default()));

pub fn is_set(word: &str) -> bool {
    SETTINGS.lock().unwrap().split_whitespace().any(|set| set == word)
}

fn kind<T>() -> &'static str {
    type_name::<T>().rsplit("::").next().unwrap()
}

pub fn add<T: Any + Send + Sync>(object: T) -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(0x1000);
    add_at(NEXT.fetch_add(CODE_MASK + 1, Ordering::Relaxed), object)
}

pub fn add_at<T: Any + Send + Sync>(handle: usize, object: T) -> usize {
    OBJECTS.lock().unwrap().insert(handle, Arc::new(object));
    handle
}

pub fn get<T: Any + Send + Sync>(handle: usize) -> Outcome<Arc<T>> {
    let found = OBJECTS.lock().unwrap().get(&handle).cloned();
    let found = found.and_then(|object| object.downcast().ok());
    found.ok_or_else(|| Failure::Misuse(format!("{handle:#x} is not a live {}", kind::<T>())))
}

pub fn release<T: Any + Send + Sync>(handle: usize) -> Outcome {
    // Dropped after the lock, because an object may release others.
    let _object = get::<T>(handle)?;
    ensure!(!BUSY.lock().unwrap().contains(&handle), "another thread is using the {}", kind::<T>());
    OBJECTS.lock().unwrap().remove(&handle);
    Ok(())
}

/// One thread's use of an object that threads may not share.
pub struct Exclusive(usize);

pub fn exclusive<T: Any + Send + Sync>(handle: usize) -> Outcome<(Arc<T>, Exclusive)> {
    let object = get(handle)?;
    ensure!(BUSY.lock().unwrap().insert(handle), "another thread is using the {}", kind::<T>());
    Ok((object, Exclusive(handle)))
}

impl Drop for Exclusive {
    fn drop(&mut self) {
        BUSY.lock().unwrap().remove(&self.0);
    }
}

struct Message(String);

pub fn status(name: &str, body: impl FnOnce() -> Outcome) -> Status {
    let (code, message) = match body() {
        Ok(()) => return std::ptr::null_mut(),
        Err(Failure::Status(code, message)) => (code, message),
        Err(Failure::Misuse(what)) => {
            let what = format!("{name}: {what}");
            if !is_set("record") {
                eprintln!("stand-in libloomc: {what}");
                std::process::abort();
            }
            MISUSE.lock().unwrap().push(what.clone());
            (INVALID_ARGUMENT, what)
        }
    };
    (add(Message(message)) | code) as Status
}

/// Runs an entry that has no status to return.
pub fn answer<T>(name: &str, mut value: T, body: impl FnOnce() -> Outcome<T>) -> T {
    loomc_status_free(status(name, || body().map(|found| value = found)) as usize);
    value
}

#[unsafe(no_mangle)]
extern "C" fn loomc_status_format(
    status: usize,
    room: usize,
    buffer: *mut u8,
    len: *mut usize,
) -> bool {
    answer("loomc_status_format", false, || {
        let text = &get::<Message>(status & !CODE_MASK)?.0;
        put(len, text.len())?;
        if room > text.len() {
            (0..)
                .zip(text.bytes().chain([0]))
                .try_for_each(|(at, byte)| put(buffer.wrapping_add(at), byte))?;
        }
        Ok(buffer.is_null() || room > text.len())
    })
}

#[unsafe(no_mangle)]
extern "C" fn loomc_status_free(status: usize) {
    if status != 0 {
        answer("loomc_status_free", (), || release::<Message>(status & !CODE_MASK));
    }
}

#[unsafe(no_mangle)]
extern "C" fn loomc_allocator_system() -> Allocator {
    Allocator { self_: std::ptr::null_mut(), ctl: loomc_allocator_system as *mut c_void }
}

pub fn system(allocator: Allocator) -> Outcome {
    ensure!(allocator.ctl == loomc_allocator_system().ctl, "that is not the system allocator");
    Ok(())
}

/// Gives the caller a new object.
pub fn create<T: Any + Send + Sync>(allocator: Allocator, out: *mut usize, object: T) -> Outcome {
    system(allocator)?;
    put(out, add(object))
}

/// Reads an options structure, after checking its header.
pub fn options<T: Tagged>(pointer: *const T) -> Outcome<T> {
    ensure!(!pointer.is_null(), "{} is null", kind::<T>());
    // SAFETY: the client passes a structure, and all of them open with a type and a size.
    let (tag, size) =
        unsafe { (pointer.cast::<u32>().read(), pointer.cast::<usize>().add(1).read()) };
    ensure!(tag == T::TYPE, "{} has the type {tag}", kind::<T>());
    ensure!(size == size_of::<T>(), "{} has the wrong size, {size}", kind::<T>());
    // SAFETY: the header gives the size.
    Ok(unsafe { pointer.read() })
}

pub fn put<T>(pointer: *mut T, value: T) -> Outcome {
    ensure!(!pointer.is_null(), "the output is null");
    // SAFETY: the client passes a place for the output.
    unsafe { pointer.write(value) };
    Ok(())
}

pub fn array<T: Copy>(pointer: *const T, count: usize) -> Outcome<Vec<T>> {
    ensure!(count == 0 || !pointer.is_null(), "the array is null");
    // SAFETY: the client passes that many elements.
    Ok((0..count).map(|index| unsafe { pointer.add(index).read() }).collect())
}

pub fn string(view: StringView) -> Outcome<String> {
    Ok(String::from_utf8_lossy(&array(view.data.cast(), view.size)?).into_owned())
}

pub fn view(text: &str) -> StringView {
    StringView { data: text.as_ptr().cast(), size: text.len() }
}

/// Replaces the settings.
///
/// # Safety
/// `words` is a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn loomc_sim_set(words: *const c_char) {
    // SAFETY: the caller's promise.
    *SETTINGS.lock().unwrap() = unsafe { CStr::from_ptr(words) }.to_string_lossy().into_owned();
}

/// How many objects, statuses and cloned spans have not been released.
#[unsafe(no_mangle)]
pub extern "C" fn loomc_sim_live() -> usize {
    OBJECTS.lock().unwrap().len()
}

/// The misuse recorded since the last call, one case a line. The string is never freed.
#[unsafe(no_mangle)]
pub extern "C" fn loomc_sim_misuse() -> *const c_char {
    CString::new(std::mem::take(&mut *MISUSE.lock().unwrap()).join("\n")).unwrap().into_raw()
}

/// Exports functions that the peer looks up and that nothing here calls.
macro_rules! unmodelled {
    ($($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> Status {
            status(stringify!($name), || Err(Failure::Misuse("it is not modelled".into())))
        }
    )*};
}

unmodelled! {
    loomc_byte_sequence_length loomc_status_allocate loomc_workspace_trim
    loomc_module_serialize_to_source loomc_module_import_cxx
    loomc_cxx_preamble_create loomc_cxx_preamble_release
}
