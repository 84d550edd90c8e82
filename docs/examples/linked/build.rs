use hrx::{BundleRequest, Pin};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let bundle = BundleRequest::pinned(&Pin::read("hrx.toml")?).prepare()?;
    let lib = bundle.path().join("lib");
    println!("cargo::rustc-link-search=native={}", lib.display());
    println!("cargo::rustc-link-lib=cjson");
    println!("cargo::rustc-link-arg=-Wl,-rpath,{}", lib.display());
    println!("cargo::rerun-if-changed=hrx.toml");
    println!("cargo::rerun-if-changed={}", lib.display());
    Ok(())
}
