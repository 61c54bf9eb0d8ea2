//! Keeps our handler on the sampling signal, while the program sees and gets what it asked for.

use std::ffi::c_int;
use std::ptr::{null, null_mut};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicU32, AtomicU64, AtomicUsize};

use emberline_channel::SAMPLE_SIGNAL;
use libc::{SIG_DFL, SIG_IGN, sighandler_t, sigset_t};

use crate::thread;

/// The program's own action.
static HANDLER: AtomicUsize = AtomicUsize::new(SIG_DFL);
static FLAGS: AtomicI32 = AtomicI32::new(0);
static MASK: AtomicU64 = AtomicU64::new(0);
/// The process whose action that is, or 0 before ours is installed. A child of `vfork` shares these
/// variables, but has dispositions of its own.
static OWNER: AtomicU32 = AtomicU32::new(0);

const BIT: u64 = 1 << (SAMPLE_SIGNAL - 1);

next_functions! {
    fn sigaction(signal: c_int, new: *const libc::sigaction, old: *mut libc::sigaction) -> c_int, else -1;
    fn signal(signal: c_int, handler: sighandler_t) -> sighandler_t, else libc::SIG_ERR;
    fn __sysv_signal(signal: c_int, handler: sighandler_t) -> sighandler_t, else libc::SIG_ERR;
    fn sigprocmask(how: c_int, new: *const sigset_t, old: *mut sigset_t) -> c_int, else -1;
    fn pthread_sigmask(how: c_int, new: *const sigset_t, old: *mut sigset_t) -> c_int, else libc::ENOSYS;
}

pub fn prepare() {
    next::find_all();
}

/// The kernel's part of a set.
fn bits(set: &sigset_t) -> u64 {
    // SAFETY: a set begins with that word.
    unsafe { std::ptr::from_ref(set).cast::<u64>().read() }
}

fn set_of(bits: u64) -> sigset_t {
    // SAFETY: a set is plain data, and begins with that word.
    unsafe {
        let mut set: sigset_t = std::mem::zeroed();
        (&raw mut set).cast::<u64>().write(bits);
        set
    }
}

fn has_handler() -> bool {
    !matches!(HANDLER.load(Relaxed), SIG_DFL | SIG_IGN)
}

fn programs_action() -> libc::sigaction {
    libc::sigaction {
        sa_sigaction: HANDLER.load(Relaxed),
        sa_mask: set_of(MASK.load(Relaxed)),
        sa_flags: FLAGS.load(Relaxed),
        sa_restorer: None,
    }
}

pub fn note_owner() {
    if OWNER.load(Relaxed) != 0 {
        OWNER.store(std::process::id(), Relaxed);
    }
}

pub fn install() {
    let mut inherited = programs_action();
    // SAFETY: this only reads the disposition.
    unsafe { next::sigaction(SAMPLE_SIGNAL, null(), &mut inherited) };
    adopt(&inherited);
    OWNER.store(std::process::id(), Relaxed);
}

fn adopt(action: &libc::sigaction) {
    FLAGS.store(action.sa_flags, Relaxed);
    MASK.store(bits(&action.sa_mask), Relaxed);
    HANDLER.store(action.sa_sigaction, Relaxed);
    let restart = if has_handler() { action.sa_flags & libc::SA_RESTART } else { libc::SA_RESTART };
    let sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK | restart;
    let ours = libc::sigaction {
        sa_sigaction: handler as *const () as usize,
        sa_mask: set_of(u64::MAX),
        sa_flags,
        sa_restorer: None,
    };
    // SAFETY: the handler has the type that SA_SIGINFO asks for.
    unsafe { next::sigaction(SAMPLE_SIGNAL, &ours, null_mut()) };
}

/// Has nothing to clean up, since the program's handler may leave by `longjmp` or `pthread_exit`.
unsafe extern "C-unwind" fn handler(
    signal: c_int,
    info: &libc::siginfo_t,
    context: &libc::ucontext_t,
) {
    // SAFETY: `errno` is this thread's. The program's handler is called as the kernel would call it.
    unsafe {
        let errno = *libc::__errno_location();
        let was_ours = super::handle(info, context);
        *libc::__errno_location() = errno;
        if was_ours || !has_handler() {
            return;
        }
        let action = programs_action();
        if action.sa_flags & libc::SA_RESETHAND != 0 {
            HANDLER.store(SIG_DFL, Relaxed);
        }
        let itself = if action.sa_flags & libc::SA_NODEFER == 0 { BIT } else { 0 };
        next::pthread_sigmask(
            libc::SIG_SETMASK,
            &set_of(bits(&context.uc_sigmask) | bits(&action.sa_mask) | itself),
            null_mut(),
        );
        type Handler = unsafe extern "C-unwind" fn(c_int, &libc::siginfo_t, &libc::ucontext_t);
        std::mem::transmute::<usize, Handler>(action.sa_sigaction)(signal, info, context);
    }
}

/// Whether the signal is kept unblocked. A program that handles it itself gets the mask it asks for.
fn is_kept_open() -> bool {
    super::IS_ACTIVE.load(Relaxed) && !has_handler()
}

/// Unblocks the signal in this thread, which goes on believing what it did.
pub fn unblock() {
    let mut old = set_of(0);
    if is_kept_open()
        // SAFETY: both sets are whole.
        && unsafe { next::pthread_sigmask(libc::SIG_UNBLOCK, &set_of(BIT), &mut old) } == 0
        && bits(&old) & BIT != 0
    {
        thread::current().sampler.blocks_signal.set(true);
    }
}

fn is_ours(signal: c_int) -> bool {
    signal == SAMPLE_SIGNAL && OWNER.load(Relaxed) == std::process::id()
}

#[cfg_attr(not(test), unsafe(no_mangle))]
unsafe extern "C" fn sigaction(
    signal: c_int,
    new: *const libc::sigaction,
    old: *mut libc::sigaction,
) -> c_int {
    // SAFETY: as the caller promises. `new` is read first, since `old` may be the same.
    unsafe {
        if !is_ours(signal) {
            return next::sigaction(signal, new, old);
        }
        let new = new.as_ref().copied();
        old.as_mut().into_iter().for_each(|old| *old = programs_action());
        new.iter().for_each(adopt);
    }
    0
}

fn replace_handler(sa_sigaction: sighandler_t, sa_flags: c_int) -> sighandler_t {
    let old = HANDLER.load(Relaxed);
    adopt(&libc::sigaction { sa_sigaction, sa_mask: set_of(0), sa_flags, sa_restorer: None });
    old
}

#[cfg_attr(not(test), unsafe(no_mangle))]
unsafe extern "C" fn signal(signal: c_int, handler: sighandler_t) -> sighandler_t {
    if is_ours(signal) {
        replace_handler(handler, libc::SA_RESTART)
    } else {
        // SAFETY: as the caller promises.
        unsafe { next::signal(signal, handler) }
    }
}

#[cfg_attr(not(test), unsafe(no_mangle))]
unsafe extern "C" fn __sysv_signal(signal: c_int, handler: sighandler_t) -> sighandler_t {
    let flags = libc::SA_RESETHAND | libc::SA_NODEFER;
    if is_ours(signal) {
        replace_handler(handler, flags)
    } else {
        // SAFETY: as the caller promises.
        unsafe { next::__sysv_signal(signal, handler) }
    }
}

type SetMask = unsafe fn(c_int, *const sigset_t, *mut sigset_t) -> c_int;

/// Worker threads often block every signal, and would never be sampled.
#[inline]
unsafe fn set_mask(real: SetMask, how: c_int, new: *const sigset_t, old: *mut sigset_t) -> c_int {
    let believed = &thread::current().sampler.blocks_signal;
    // SAFETY: as the caller promises.
    unsafe {
        if !super::IS_ACTIVE.load(Relaxed) {
            return real(how, new, old);
        }
        let (asked, was_believed) = (new.as_ref().map(bits), believed.get());
        let hidden = if is_kept_open() && how != libc::SIG_UNBLOCK { BIT } else { 0 };
        let changed = asked.map(|asked| set_of(asked & !hidden));
        let result = real(how, changed.as_ref().map_or(null(), std::ptr::from_ref), old);
        if result == 0 {
            if let Some(asked) = asked.filter(|asked| how == libc::SIG_SETMASK || asked & BIT != 0)
            {
                believed.set(asked & hidden != 0);
            }
            if was_believed && !old.is_null() {
                *old.cast::<u64>() |= BIT;
            }
        }
        result
    }
}

#[cfg_attr(not(test), unsafe(no_mangle))]
unsafe extern "C-unwind" fn sigprocmask(
    how: c_int,
    new: *const sigset_t,
    old: *mut sigset_t,
) -> c_int {
    // SAFETY: as the caller promises.
    unsafe { set_mask(next::sigprocmask, how, new, old) }
}

#[cfg_attr(not(test), unsafe(no_mangle))]
unsafe extern "C-unwind" fn pthread_sigmask(
    how: c_int,
    new: *const sigset_t,
    old: *mut sigset_t,
) -> c_int {
    // SAFETY: as the caller promises.
    unsafe { set_mask(next::pthread_sigmask, how, new, old) }
}
