//! An AMD code object of version 3 or later, whose note describes its kernels in MessagePack.

use emberline_capture::Launch;
use object::LittleEndian;
use object::elf::FileHeader64;
use object::read::elf::{FileHeader, SectionHeader};
use serde::Deserialize;

use crate::occupancy::amd::Target;

/// What a code object says of itself.
#[derive(Deserialize)]
pub struct CodeObject {
    #[serde(rename = "amdhsa.target", default)]
    triple: String,
    /// Its kernels.
    #[serde(rename = "amdhsa.kernels")]
    pub kernels: Vec<Kernel>,
}

/// What it says of one kernel.
#[derive(Deserialize)]
pub struct Kernel {
    /// Its mangled name.
    #[serde(rename = ".name")]
    pub name: String,
    /// The symbol of its descriptor, by which the runtime knows it.
    #[serde(rename = ".symbol")]
    pub symbol: String,
    /// The most threads in its groups.
    #[serde(rename = ".max_flat_workgroup_size")]
    pub most_threads: Option<u32>,
    /// The only shape that its groups can have.
    #[serde(rename = ".reqd_workgroup_size")]
    pub required_threads: Option<[u32; 3]>,
    #[serde(rename = ".vgpr_count")]
    vector_registers: u32,
    #[serde(rename = ".agpr_count")]
    accumulation_registers: Option<u32>,
    #[serde(rename = ".sgpr_count")]
    scalar_registers: u32,
    #[serde(rename = ".group_segment_fixed_size")]
    shared_bytes: u32,
    #[serde(rename = ".private_segment_fixed_size")]
    local_bytes: u32,
    #[serde(rename = ".wavefront_size")]
    wave_size: u32,
    #[serde(rename = ".workgroup_processor_mode")]
    spans_two_units: Option<Flag>,
}

/// LLVM has written both.
#[derive(Deserialize, PartialEq)]
#[serde(untagged)]
enum Flag {
    Number(u32),
    Truth(bool),
}

impl CodeObject {
    /// Reads the ELF file in `bytes`.
    pub fn read(bytes: &[u8]) -> Option<Self> {
        let sections = FileHeader64::<LittleEndian>::parse(bytes)
            .ok()?
            .section_headers(LittleEndian, bytes)
            .ok()?;
        let notes =
            sections.iter().filter_map(|section| section.notes(LittleEndian, bytes).ok()?);
        let notes = notes
            .flat_map(|notes| notes.map_while(Result::ok))
            .filter(|note| note.name() == b"AMDGPU");
        // One that was linked from several objects has a note from each.
        notes.map(|note| rmp_serde::from_slice::<Self>(note.desc()).ok()).reduce(|all, more| {
            let mut all = all?;
            all.kernels.extend(more?.kernels);
            Some(all)
        })?
    }

    /// Its GPU, such as `gfx90a:xnack-`.
    pub fn target(&self) -> &str {
        self.triple.rsplit_once("--").map_or("", |(_, name)| name)
    }
}

impl Kernel {
    /// `launch` with this kernel's needs where it has none of its own, and its occupancy on `target`.
    pub fn complete(&self, launch: Launch, mut target: Option<Target>) -> Launch {
        let mut registers = self.vector_registers;
        if let Some(target) = &mut target {
            target.wave_size = self.wave_size;
            target.spans_two_units &=
                ![Some(Flag::Number(0)), Some(Flag::Truth(false))].contains(&self.spans_two_units);
            if target.has_unified_registers() {
                registers = registers.saturating_sub(self.accumulation_registers.unwrap_or(0));
            }
        }
        let launch = Launch {
            registers: Some(registers),
            scalar_registers: Some(self.scalar_registers),
            accumulation_registers: self.accumulation_registers,
            shared_bytes: launch.shared_bytes.or(Some(self.shared_bytes)),
            local_bytes: launch.local_bytes.or(Some(self.local_bytes)),
            ..launch
        };
        Launch { occupancy: target.and_then(|target| target.occupancy(&launch)), ..launch }
    }
}
