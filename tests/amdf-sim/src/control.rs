//! Settings and counters.
//!
//! Settings are `name=value` words, taken from the variable `AMDF_SIM` and from
//! [`amdf_sim_set`]. An empty value unsets one.
//!
//! | Setting | Meaning |
//! |---|---|
//! | `devices=gfx1151+npu` | the endpoints: any GPU that hrx runs on, `gfx1030` and `npu` |
//! | `abi=N`, `gpu-version=N`, `xdna-version=N` | the one version offered |
//! | `short-table=core\|gpu\|xdna`, `null-entry=1`, `no-xdna-table=1` | defective tables |
//! | `old-kernel=1` | only the process lifetime works |
//! | `no-timestamps=1` | queues have no clock |
//! | `local-memory=1` | an integrated GPU has memory of its own |
//! | `stock=1` | it lacks the patch for the cache policy, so all system memory is coherent |
//! | `compute-units=N` | how many a gfx11 or gfx12 GPU has |
//! | `memory=BYTES` | how much can be allocated |
//! | `hold=1`, `hold-npu=1` | queues make no progress |
//! | `drain=1` | packets are consumed and signalled but not run |
//! | `fail=CALL`, `fail-after=N`, `fail-with=STATUS` | that call fails once, after N successes |
//! | `slow=CALL` | that call takes 20 ms |
//! | `fault=gpu\|npu` | the next dispatch faults its queue |
//! | `ignore=flush\|invalidate\|icache` | act as if the client had left that step out |
//! | `misuse=record` | record misuse and go on, where the default aborts |

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char};
use std::sync::{LazyLock, Mutex};

type Table = Mutex<BTreeMap<String, String>>;

static SETTINGS: LazyLock<Table> = LazyLock::new(|| {
    let settings = Table::default();
    apply(&settings, &std::env::var("AMDF_SIM").unwrap_or_default());
    settings
});
static COUNTERS: Mutex<BTreeMap<&str, u64>> = Mutex::new(BTreeMap::new());
static MISUSE: Mutex<Vec<String>> = Mutex::new(Vec::new());

fn apply(settings: &Table, words: &str) {
    for word in words.split_whitespace() {
        match word.split_once('=').expect("a setting is name=value") {
            (name, "") => settings.lock().unwrap().remove(name),
            (name, value) => settings.lock().unwrap().insert(name.into(), value.into()),
        };
    }
}

pub(crate) fn text(name: &str) -> Option<String> {
    SETTINGS.lock().unwrap().get(name).cloned()
}

pub(crate) fn is(name: &str, value: &str) -> bool {
    SETTINGS.lock().unwrap().get(name).is_some_and(|found| found == value)
}

pub(crate) fn flag(name: &str) -> bool {
    is(name, "1")
}

pub(crate) fn number(name: &str) -> Option<u64> {
    text(name).map(|value| value.parse().expect("the setting is a number"))
}

/// Whether the setting has this value. If so, it is unset.
pub(crate) fn take(name: &str, value: &str) -> bool {
    let mut settings = SETTINGS.lock().unwrap();
    settings.get(name).is_some_and(|found| found == value) && settings.remove(name).is_some()
}

/// The status with which this call is to fail.
pub(crate) fn injected(call: &str) -> Option<u64> {
    if is("slow", call) {
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
    if !is("fail", call) {
        return None;
    }
    if let Some(left @ 1..) = number("fail-after") {
        apply(&SETTINGS, &format!("fail-after={}", left - 1));
        return None;
    }
    take("fail", call).then(|| number("fail-with").unwrap_or(crate::abi::STATUS_CODE_INTERNAL))
}

pub(crate) fn count(name: &'static str) {
    *COUNTERS.lock().unwrap().entry(name).or_default() += 1;
}

pub(crate) fn misuse(what: &str) {
    if is("misuse", "record") {
        let mut recorded = MISUSE.lock().unwrap();
        if recorded.len() < 100 {
            recorded.push(what.to_owned());
        }
    } else {
        eprintln!("simulated libamdf: {what}");
        std::process::abort();
    }
}

/// Changes settings.
///
/// # Safety
/// `words` is a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn amdf_sim_set(words: *const c_char) {
    // SAFETY: the caller's promise.
    apply(&SETTINGS, &unsafe { CStr::from_ptr(words) }.to_string_lossy());
}

/// A counter: the name of a call, `live` objects, `dispatches`, `unordered` dispatches,
/// `snooped` allocations, `icache-invalidations`, `npu-runs` or `faults`.
///
/// # Safety
/// `name` is a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn amdf_sim_count(name: *const c_char) -> u64 {
    // SAFETY: the caller's promise.
    match &*unsafe { CStr::from_ptr(name) }.to_string_lossy() {
        "live" => crate::world::live(),
        name => COUNTERS.lock().unwrap().get(name).copied().unwrap_or(0),
    }
}

/// The misuse recorded since the last call, one case a line. The string is never freed.
#[unsafe(no_mangle)]
pub extern "C" fn amdf_sim_misuse() -> *const c_char {
    CString::new(std::mem::take(&mut *MISUSE.lock().unwrap()).join("\n")).unwrap().into_raw()
}
