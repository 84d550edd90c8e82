//! The file that `hrx report capture` writes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use hrx::Digest;
use hrx::exec::Report;
use hrx_install::text;
use serde::{Deserialize, Serialize};

/// What tells a capture from a compile report.
pub const KIND: &str = "capture";
/// The version of the format. Within it, unknown fields are ignored.
pub const SCHEMA: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Packet {
    pub schema: u32,
    pub kind: String,
    /// The digest of the bundle's manifest. An unverified directory has none.
    pub bundle: Option<Digest>,
    pub device: String,
    /// The driver's name and version; for RADV, Mesa's.
    pub driver: String,
    pub ran: bool,
    /// The same in words.
    pub status: String,
    pub case: Option<String>,
    pub grid: [u32; 3],
    pub subgroup_size: u32,
    pub resources: BTreeMap<String, u64>,
    pub instructions: BTreeMap<String, u64>,
    /// All of the driver's statistics, under its own names.
    pub statistics: BTreeMap<String, serde_json::Value>,
    /// The SPIR-V's digest, constants and workgroup size.
    pub kernel: Report,
    /// The SPIR-V's bytes, in hexadecimal.
    pub spirv: String,
    pub listing: Option<Listing>,
}

#[derive(Serialize, Deserialize)]
pub struct Listing {
    /// The driver's name for it.
    pub name: String,
    pub text: String,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "{} is not a capture that this hrx can read: {reason}\nhint: capture it again, or upgrade hrx if it is newer",
    path.display()
)]
pub struct InvalidPacket {
    path: PathBuf,
    reason: String,
}

impl Packet {
    /// Reads the bytes of the file at `path`, unless they are some other kind of file.
    pub fn parse(path: &Path, bytes: &[u8]) -> Result<Option<Self>, InvalidPacket> {
        #[derive(Deserialize)]
        struct Head {
            schema: u32,
            kind: String,
        }
        let text = text::decode(bytes).unwrap_or_default();
        let invalid = |reason| InvalidPacket { path: path.into(), reason };
        match serde_json::from_str::<Head>(&text).ok().filter(|head| head.kind == KIND) {
            None => Ok(None),
            Some(Head { schema: SCHEMA, .. }) => {
                serde_json::from_str(&text).map_err(|error| invalid(error.to_string()))
            }
            Some(Head { schema, .. }) => {
                Err(invalid(format!("it has schema {schema}, and this hrx reads {SCHEMA}")))
            }
        }
    }

    /// Its fields as `hrx report` shows them: the kernel's, with the driver's figures in place of
    /// those read from the SPIR-V.
    pub fn rows(&self) -> Vec<(String, String)> {
        let [x, y, z] = self.grid;
        let own = [
            ("device", Some(self.device.clone())),
            ("driver", Some(self.driver.clone())),
            ("status", Some(self.status.clone())),
            ("bundle", self.bundle.map(|digest| format!("{digest:.12}"))),
            ("case", self.case.clone()),
            ("grid", Some(format!("{x}x{y}x{z}"))),
        ];
        let mut kernel = self.kernel.clone();
        (kernel.resources, kernel.instructions) =
            (self.resources.clone(), self.instructions.clone());
        let own = own.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
        // Another driver's statistics have no common names, so they are shown as they come.
        let statistics = (self.statistics.iter())
            .filter(|_| !self.resources.contains_key("vector_registers"))
            .map(|(name, value)| (format!("statistic {name}"), value.to_string()));
        own.chain(super::report::rows(&kernel)).chain(statistics).collect()
    }
}
