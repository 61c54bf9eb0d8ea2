//! The process's link to the recorder, and what must begin afresh after `fork`.

use std::ffi::{CStr, c_int, c_void};
use std::os::unix::ffi::OsStringExt;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};

use emberline_channel::{ADDRESS_VARIABLE, ImageId, Message, Region, Settings, THINNING};
use emberline_unwind::local::{find_python, forget_code};
use emberline_unwind::python::Runtime;
use rustix::mm::Advice;

use crate::stream::{Pool, Stream};
use crate::{children, next::module_of, next::symbol, sampler, thread};

/// What was learnt on attaching.
pub struct Link {
    pub region: Region<'static>,
    pub settings: Settings,
    pub python: Option<Runtime>,
    /// The program's file, and the folder that it started in.
    pub program: Vec<u8>,
    pub folder: Vec<u8>,
    name: Vec<u8>,
    rank: Option<u32>,
    remark: Option<String>,
}

/// The kernel zeroes this page in a child, however the child was made.
#[repr(align(4096))]
pub struct PerFork {
    /// The process's id in the channel, or 0 until it has said hello.
    pub image: AtomicU32,
    is_greeting: AtomicBool,
    /// Whether more than one stream has been opened.
    pub is_threaded: AtomicBool,
    pub pool: Pool,
}

pub static PER_FORK: PerFork = PerFork {
    image: AtomicU32::new(0),
    is_greeting: AtomicBool::new(false),
    is_threaded: AtomicBool::new(false),
    pool: Pool::new(),
};

static LINK: OnceLock<Option<Link>> = OnceLock::new();
static HAS_GREETED: AtomicBool = AtomicBool::new(false);

next_functions! {
    fn dlclose(library: *mut c_void) -> c_int, else -1;
}

/// The link, if the process has attached.
#[inline]
pub fn link() -> Option<&'static Link> {
    LINK.get()?.as_ref()
}

impl Link {
    /// The CPU time between two samples of a thread, as it is now.
    pub fn sample_period(&self) -> u64 {
        self.settings.sample_period * if self.region.is_thinned() { THINNING } else { 1 }
    }
}

/// The link, attaching first if need be. Other libraries may allocate before our constructor runs.
pub fn attached() -> Option<&'static Link> {
    if LINK.get().is_none()
        && !thread::current().is_own_work.get()
        // SAFETY: only the pointer is read. It is null until the C library has started.
        && !unsafe { children::environ }.is_null()
    {
        thread::own_work(|| _ = LINK.get_or_init(attach));
    }
    link()
}

fn attach() -> Option<Link> {
    let address = std::env::var(ADDRESS_VARIABLE.to_str().ok()?).ok()?;
    let (region, settings) = emberline_channel::attach(&address)?;
    // SAFETY: the name of a loaded module is a C string.
    let ourselves = unsafe { CStr::from_ptr(module_of(attach as *const c_void)?.dli_fname) };
    // Under two recordings at once, the other's agent must not answer to this channel too.
    settings.environment.iter().find(|variable| variable.value == ourselves.to_bytes())?;
    std::panic::set_hook(Box::new(|_| {}));
    // SAFETY: the page is all of `PER_FORK`, whose fields are valid as zeros. Where the advice is
    // unknown, `after_fork` does the same for children of the C library's `fork`.
    let _ = unsafe {
        rustix::mm::madvise(
            (&raw const PER_FORK).cast_mut().cast(),
            size_of::<PerFork>(),
            Advice::LinuxWipeOnFork,
        )
    };
    thread::prepare();
    let python = find_python(|name| symbol(libc::RTLD_DEFAULT, name));
    let remark = python.as_ref().and_then(|found| found.as_ref().err()).map(|version| {
        format!("Python {version} shows native frames only: Emberline reads those of CPython 3.10 to 3.14, in its default build.")
    });
    let path = |path: std::io::Result<std::path::PathBuf>| {
        path.unwrap_or_default().into_os_string().into_vec()
    };
    Some(Link {
        region,
        settings,
        python: python.and_then(Result::ok),
        program: path(std::env::current_exe()),
        folder: path(std::env::current_dir()),
        name: program_name(),
        rank: emberline_channel::rank(),
        remark,
    })
}

/// The name that the kernel gave the process, before it was cut short.
fn program_name() -> Vec<u8> {
    // SAFETY: the kernel always gives this entry, as a C string.
    let path = unsafe { CStr::from_ptr(libc::getauxval(libc::AT_EXECFN) as _) };
    path.to_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default().into()
}

pub extern "C" fn on_load() {
    thread::own_work(|| {
        next::find_all();
        children::prepare();
        sampler::prepare();
    });
    let Some(link) = attached() else { return };
    #[cfg(feature = "heap")]
    crate::heap::start(link);
    thread::own_work(|| {
        // SAFETY: we are never unloaded. This takes a lock that a caller of `malloc` may hold, and
        // so is not part of attaching.
        unsafe { libc::pthread_atfork(None, None, Some(after_fork)) };
        thread::with_stream(|_| {});
        children::hide_variables(link);
        sampler::start(link);
    });
}

extern "C" fn after_fork() {
    PER_FORK.image.store(0, Ordering::Relaxed);
    PER_FORK.is_greeting.store(false, Ordering::Relaxed);
    PER_FORK.is_threaded.store(false, Ordering::Relaxed);
    PER_FORK.pool.abandon();
    sampler::after_fork();
}

/// Opens a stream, and on the first of a process says hello. `None` if another thread is just doing
/// so and `may_wait` is false.
pub fn open_stream(link: &'static Link, may_wait: bool) -> Option<(ImageId, Stream)> {
    if !PER_FORK.is_greeting.swap(true, Ordering::Acquire) {
        let is_fork = HAS_GREETED.swap(true, Ordering::Relaxed);
        if is_fork {
            // The recorder knows none of the parent's modules for this process.
            forget_code();
        }
        let image = link.region.new_image();
        let mut stream = Stream::new(link, image);
        stream.send(&Message::Hello {
            pid: visible_pid(),
            name: &link.name,
            rank: link.rank,
            is_fork,
        });
        if let Some(Runtime { minor, address, code_type }) = link.python {
            stream.send(&Message::Python { minor, runtime: address, code_type });
        }
        link.remark.iter().for_each(|remark| stream.send(&Message::Note(remark)));
        PER_FORK.image.store(image.0, Ordering::Release);
        return Some((image, stream));
    }
    PER_FORK.is_threaded.store(true, Ordering::Relaxed);
    loop {
        match PER_FORK.image.load(Ordering::Acquire) {
            0 if may_wait => std::thread::yield_now(),
            0 => return None,
            image => return Some((ImageId(image), Stream::new(link, ImageId(image)))),
        }
    }
}

/// Our id in `/proc`, which in a new pid namespace is not what `getpid` says.
fn visible_pid() -> u32 {
    let mut text = [0; 16];
    let length =
        rustix::fs::readlinkat_raw(rustix::fs::CWD, c"/proc/self", &mut text[..]).unwrap_or(0);
    std::str::from_utf8(&text[..length])
        .ok()
        .and_then(|text| text.parse().ok())
        .unwrap_or_else(std::process::id)
}

/// `dlopen` is left alone, since where it looks depends on who calls it.
#[cfg_attr(not(test), unsafe(no_mangle))]
unsafe extern "C-unwind" fn dlclose(library: *mut c_void) -> c_int {
    static UNLOADED: AtomicU64 = AtomicU64::new(0);
    extern "C" fn count_unloaded(
        module: *mut libc::dl_phdr_info,
        _: usize,
        count: *mut c_void,
    ) -> c_int {
        // SAFETY: the first is the dynamic linker's, and the second our own.
        unsafe { count.cast::<u64>().write((*module).dlpi_subs) };
        1
    }
    let mut count = 0u64;
    // SAFETY: as the caller promises; and the callback gets the counter that it expects.
    let result = unsafe {
        let result = next::dlclose(library);
        libc::dl_iterate_phdr(Some(count_unloaded), (&raw mut count).cast());
        result
    };
    if UNLOADED.swap(count, Ordering::Relaxed) != count {
        forget_code();
    }
    result
}
