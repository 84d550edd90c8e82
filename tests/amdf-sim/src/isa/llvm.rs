//! LLVM 19's disassembler, through its C interface.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::sync::LazyLock;

use libloading::Library;

static LLVM: LazyLock<Library> = LazyLock::new(|| {
    // SAFETY: loading LLVM and registering a target have no preconditions.
    unsafe {
        let llvm = Library::new("libLLVM.so.19.1").expect("the simulator needs Debian's libllvm19");
        for part in ["TargetInfo", "TargetMC", "Disassembler"] {
            llvm.get::<extern "C" fn()>(format!("LLVMInitializeAMDGPU{part}").as_str()).unwrap()();
        }
        llvm
    }
});

/// Registers LLVM's target, which is not thread-safe the first time. A process that loads several
/// copies of the simulator calls this before it does.
pub fn start_llvm() {
    LazyLock::force(&LLVM);
}

pub struct Disassembler(usize);

impl Disassembler {
    pub fn new(cpu: &str, lanes: usize) -> Self {
        type Text = *const c_char;
        type Create = extern "C" fn(Text, Text, Text, usize, c_int, usize, usize) -> *mut c_void;
        // SAFETY: that is its signature, with null for each callback.
        let create = unsafe { LLVM.get::<Create>("LLVMCreateDisasmCPUFeatures") }.unwrap();
        let [cpu, features] =
            [cpu, &format!("+wavefrontsize{lanes}")].map(|text| CString::new(text).unwrap());
        let triple = c"amdgcn-amd-amdhsa".as_ptr();
        Self(create(triple, cpu.as_ptr(), features.as_ptr(), 0, 0, 0, 0) as usize)
    }

    /// The text and length of the instruction that `bytes` start with, if they start with one.
    pub fn decode(&mut self, bytes: &[u8]) -> Option<(String, u64)> {
        type Decode = extern "C" fn(usize, *const u8, u64, u64, *mut u8, usize) -> usize;
        // SAFETY: that is its signature.
        let decode = unsafe { LLVM.get::<Decode>("LLVMDisasmInstruction") }.unwrap();
        let mut text = [0; 256];
        let len =
            decode(self.0, bytes.as_ptr(), bytes.len() as u64, 0, text.as_mut_ptr(), text.len());
        (len > 0).then(|| {
            (
                CStr::from_bytes_until_nul(&text).unwrap().to_string_lossy().trim().to_owned(),
                len as u64,
            )
        })
    }
}
