//! The region as memory that processes share.
//!
//! It is a sealed memfd, which agents open through the recorder's `/proc` entry. So it needs no
//! descriptor in the program, only the recorder's user can open it, and nothing is left behind.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::atomic::{AtomicU32, Ordering};

use rustix::fs::{MemfdFlags, Mode, OFlags, SealFlags};
use rustix::mm::{Advice, MapFlags, ProtFlags};

use crate::layout::Word;
use crate::{Region, Settings};

/// The environment variable that tells agents where the region is: `TOKEN:PATH`.
pub const ADDRESS_VARIABLE: &CStr = c"EMBERLINE_CHANNEL";

const CHUNKS: usize = 8192;
const CHUNK_WORDS: usize = 2048;
const WORDS: usize = Region::words(CHUNKS, CHUNK_WORDS);

#[repr(C)]
struct Memory {
    /// Tells this region from that of a later recorder with the same process id.
    token: Word,
    /// A robust mutex that the recorder holds, so that the kernel marks it if the recorder dies.
    liveness: [AtomicU32; 14],
    settings: [std::sync::atomic::AtomicU8; (64 << 10) - 64],
    words: [Word; WORDS],
}

impl Memory {
    /// The mapping is never undone: threads may use it until their process ends.
    fn map(file: impl AsFd) -> io::Result<&'static Self> {
        let (size, access) = (size_of::<Self>(), ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: a fresh mapping of a file that is sealed at this size. Every field is atomic, so
        // any contents, and any writes by other processes, are valid.
        unsafe {
            let start =
                rustix::mm::mmap(std::ptr::null_mut(), size, access, MapFlags::SHARED, file, 0)?;
            let _ = rustix::mm::madvise(start, size, Advice::LinuxDontDump);
            Ok(&*start.cast())
        }
    }

    fn region(&'static self) -> Region<'static> {
        // A mutex of glibc begins with its futex word.
        let died = || self.liveness[0].load(Ordering::Relaxed) & libc::FUTEX_OWNER_DIED != 0;
        Region::new(&self.words, CHUNKS, CHUNK_WORDS, Box::leak(Box::new(died)))
    }
}

/// The recorder's hold on a region. The thread that creates it must outlive the recording.
pub struct Owner {
    file: OwnedFd,
    memory: &'static Memory,
    token: u64,
    region: Region<'static>,
}

impl Owner {
    /// Creates the shared memory. Pages take up memory only once they are used.
    pub fn create() -> io::Result<Self> {
        let file = rustix::fs::memfd_create(
            c"emberline",
            MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING,
        )?;
        // Some sandboxes refuse this. The `/proc` entry is private to the user all the same.
        let _ = rustix::fs::fchmod(&file, Mode::RUSR | Mode::WUSR);
        rustix::fs::ftruncate(&file, size_of::<Memory>() as u64)?;
        rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        let memory = Memory::map(&file)?;
        let mut token = [0; 8];
        rustix::rand::getrandom(&mut token, rustix::rand::GetRandomFlags::empty())?;
        let token = u64::from_le_bytes(token);
        memory.token.store(token, Ordering::Relaxed);
        const { assert!(size_of::<libc::pthread_mutex_t>() <= size_of::<[AtomicU32; 14]>()) };
        // SAFETY: the mutex is large enough, aligned, unused so far, and stays mapped for good.
        unsafe {
            let mutex = memory.liveness.as_ptr().cast_mut().cast();
            let mut attributes = std::mem::zeroed();
            libc::pthread_mutexattr_init(&mut attributes);
            libc::pthread_mutexattr_setpshared(&mut attributes, libc::PTHREAD_PROCESS_SHARED);
            libc::pthread_mutexattr_setrobust(&mut attributes, libc::PTHREAD_MUTEX_ROBUST);
            libc::pthread_mutex_init(mutex, &attributes);
            libc::pthread_mutex_lock(mutex);
        }
        Ok(Self { file, memory, token, region: memory.region() })
    }

    /// The value for [`ADDRESS_VARIABLE`].
    pub fn address(&self) -> String {
        // In a nested pid namespace, our own id may not be the one that `/proc` knows us by.
        let ourselves = std::fs::read_link("/proc/self").unwrap_or_default();
        format!("{:x}:/proc/{}/fd/{}", self.token, ourselves.display(), self.file.as_raw_fd())
    }

    /// Stores the settings that agents read when they attach.
    pub fn publish(&self, settings: &Settings) -> io::Result<()> {
        let bytes = postcard::to_vec(settings).map_err(io::Error::other)?;
        let room = self.memory.settings.get(2..2 + bytes.len());
        let room = room.ok_or_else(|| io::Error::other("the options take more than 64 KiB"))?;
        let length = (bytes.len() as u16).to_le_bytes();
        let stores = self.memory.settings.iter().zip(length).chain(room.iter().zip(bytes));
        stores.for_each(|(slot, byte)| slot.store(byte, Ordering::Relaxed));
        Ok(())
    }

    /// The region.
    pub fn region(&self) -> Region<'static> {
        self.region
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.region.close();
    }
}

/// Maps the region at `address`, if its recorder is still reading.
pub fn attach(address: &str) -> Option<(Region<'static>, Settings)> {
    let (token, path) = address.split_once(':')?;
    if rustix::fs::stat(path).ok()?.st_size as usize != size_of::<Memory>() {
        return None;
    }
    let file = rustix::fs::open(path, OFlags::RDWR | OFlags::CLOEXEC, Mode::empty()).ok()?;
    let memory = Memory::map(file).ok()?;
    let region = memory.region();
    if memory.token.load(Ordering::Relaxed) != u64::from_str_radix(token, 16).ok()?
        || region.is_closed()
    {
        return None;
    }
    let mut bytes = memory.settings.iter().map(|byte| byte.load(Ordering::Relaxed));
    let length = u16::from_le_bytes([bytes.next()?, bytes.next()?]);
    let settings = postcard::from_bytes(&bytes.take(length.into()).collect::<Vec<_>>()).ok()?;
    Some((region, settings))
}
