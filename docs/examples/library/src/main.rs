use std::ffi::{CStr, c_char};

use hrx::BundleRequest;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let pin: hrx::Pin = include_str!("../hrx.toml").parse()?;
    let cjson = BundleRequest::pinned(&pin).prepare()?.library("libcjson.so.1")?;

    // SAFETY: cJSON.h declares `void cJSON_Minify(char *json)`.
    let minify: unsafe extern "C" fn(*mut c_char) = unsafe { cjson.symbol(c"cJSON_Minify")? };
    let mut json = c"{ \"primes\": [2, 3, 5] }".to_bytes_with_nul().to_vec();
    // SAFETY: the text ends with a NUL, and only gets shorter.
    unsafe { minify(json.as_mut_ptr().cast()) };
    println!("{}", CStr::from_bytes_until_nul(&json)?.to_str()?);
    Ok(())
}
