use std::ffi::{CStr, c_char};

unsafe extern "C" {
    safe fn cJSON_Version() -> *const c_char;
}

fn main() {
    // SAFETY: cJSON gives a static string that ends with a NUL.
    println!("{}", unsafe { CStr::from_ptr(cJSON_Version()) }.to_string_lossy());
}
