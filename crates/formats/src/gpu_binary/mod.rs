//! The kernels in GPU machine code, alone or inside an executable or a library.

mod amd;
mod bundle;
mod fatbin;
mod nvidia;

use std::borrow::Cow;

use emberline_capture::Launch;
use object::read::elf::{ElfFile64, FileHeader};
use object::{LittleEndian, Object, ObjectSection};

type Elf<'a> = ElfFile64<'a, LittleEndian>;

/// The most bytes that compressed code may unpack to.
const MOST_UNPACKED: u64 = 4 << 30;
const NVIDIA_MACHINE: u16 = 190;
const AMD_MACHINE: u16 = 224;
/// The threads in a block, where neither the user nor the kernel says.
const USUAL_BLOCK: u32 = 256;

/// Why a file gives no kernels.
#[derive(Debug, thiserror::Error)]
pub enum BinaryError {
    /// It is of another kind.
    #[error("not a cubin, a fatbin, an AMD code object, or a program that holds them")]
    Unknown,
    /// A part of it cannot be read.
    #[error("its {0} is cut or damaged")]
    Damaged(&'static str),
    /// It is past the limit.
    #[error("its GPU code unpacks to more than 4 GiB")]
    TooLarge,
}

/// The machine code for one GPU, as an ELF file.
pub struct CodeObject<'a> {
    /// The file.
    pub bytes: &'a [u8],
    /// Such as `sm_90` or `gfx942`.
    pub target: String,
    /// Its kernels.
    pub kernels: Vec<Kernel>,
    /// Programs that can disassemble it, the best first, and the options that they need.
    pub disassemblers: (&'static [&'static str], &'static [&'static str]),
}

/// One kernel.
pub struct Kernel {
    /// Its symbol.
    pub symbol: String,
    /// Its needs and occupancy, with no dynamic shared memory.
    pub launch: Launch,
}

/// What a kernel's source says of its block.
#[derive(Default)]
struct Bounds {
    required: Option<[u32; 3]>,
    most: Option<u32>,
}

impl Bounds {
    fn block(&self, asked: Option<u32>) -> [u32; 3] {
        let usual = || [self.most.map_or(USUAL_BLOCK, |most| most.min(USUAL_BLOCK)), 1, 1];
        asked.map(|threads| [threads, 1, 1]).or(self.required).unwrap_or_else(usual)
    }
}

/// Takes each file that a container holds.
type Inner<'a> = dyn FnMut(Cow<[u8]>) -> Result<(), BinaryError> + 'a;

/// Calls `found` with each code object in `bytes`. Occupancy is for blocks of `block` threads.
pub fn read(
    bytes: &[u8],
    block: Option<u32>,
    found: &mut dyn FnMut(CodeObject),
) -> Result<(), BinaryError> {
    let mut code_object = |bytes: Cow<[u8]>| {
        let Ok(elf) = Elf::parse(&*bytes) else { return Ok(()) };
        match elf.elf_header().e_machine(LittleEndian).0 {
            NVIDIA_MACHINE => {
                found(nvidia::read(&elf, block).ok_or(BinaryError::Damaged("cubin"))?)
            }
            AMD_MACHINE => {
                found(amd::read(&elf, block).ok_or(BinaryError::Damaged("code object"))?)
            }
            _ => {}
        }
        Ok(())
    };
    if fatbin::begins(bytes) {
        return fatbin::read(bytes, &mut code_object);
    }
    if bundle::begins(bytes) {
        return bundle::read(bytes, &mut code_object);
    }
    let is_elf = bytes.starts_with(b"\x7fELF\x02");
    let elf = Elf::parse(bytes).map_err(|_| {
        if is_elf { BinaryError::Damaged("ELF header") } else { BinaryError::Unknown }
    })?;
    let section = |name| {
        elf.section_by_name(name)
            .map_or(Ok(&[][..]), |section| section.data())
            .map_err(|_| BinaryError::Damaged("GPU code"))
    };
    fatbin::read(section(".nv_fatbin")?, &mut code_object)?;
    bundle::read(section(".hip_fatbin")?, &mut code_object)?;
    code_object(bytes.into())
}

/// The little-endian integer of `N` bytes at `offset`.
fn number<const N: usize>(bytes: &[u8], offset: usize) -> Option<u64> {
    let mut word = [0; 8];
    word[..N].copy_from_slice(bytes.get(offset..)?.first_chunk::<N>()?);
    Some(u64::from_le_bytes(word))
}

fn part(bytes: &[u8], offset: u64, length: u64) -> Option<&[u8]> {
    bytes.get(offset as usize..)?.get(..length as usize)
}

/// The `size` bytes that `reader` gives.
fn unpack(reader: impl std::io::Read, size: u64) -> Result<Vec<u8>, BinaryError> {
    if size > MOST_UNPACKED {
        return Err(BinaryError::TooLarge);
    }
    let mut bytes = Vec::new();
    let length = std::io::Read::read_to_end(&mut reader.take(size), &mut bytes);
    length
        .ok()
        .filter(|&length| length as u64 == size)
        .map(|_| bytes)
        .ok_or(BinaryError::Damaged("compressed GPU code"))
}

fn unpack_zstd(bytes: &[u8], size: u64) -> Result<Vec<u8>, BinaryError> {
    unpack(
        zstd::Decoder::with_buffer(bytes)
            .map_err(|_| BinaryError::Damaged("compressed GPU code"))?,
        size,
    )
}
