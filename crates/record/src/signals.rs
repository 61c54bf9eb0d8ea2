//! Signals that reach the recorder, but are meant for the program.
//!
//! One that is sent to our pid is passed on. One that is sent to the process group, like Ctrl-C, has
//! reached the program already, and must not come twice. The two look alike, so an idle *witness*
//! process stays in the group: if it has the signal too, the whole group has.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};

use libc::{c_int, sigset_t};

/// Makes a recorder pause.
pub const PAUSE_SIGNAL: c_int = 56;
/// Makes a recorder resume.
pub const RESUME_SIGNAL: c_int = 57;

const PASSED_ON: [c_int; 8] = [
    libc::SIGHUP,
    libc::SIGINT,
    libc::SIGQUIT,
    libc::SIGTERM,
    libc::SIGUSR1,
    libc::SIGUSR2,
    libc::SIGALRM,
    libc::SIGWINCH,
];

static PIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);

/// Rust ignores `SIGPIPE` before `main`, so what we inherited is noted earlier still.
#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_SIGPIPE: extern "C" fn() = {
    extern "C" fn note() {
        // SAFETY: this only reads the disposition into plain data.
        let action = unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(libc::SIGPIPE, std::ptr::null(), &mut action);
            action
        };
        PIPE_WAS_IGNORED.store(action.sa_sigaction == libc::SIG_IGN, Ordering::Relaxed);
    }
    note
};

/// The signal state that we were started with, and that the program must be.
pub struct Inherited {
    mask: sigset_t,
    on_child: libc::sighandler_t,
}

impl Inherited {
    /// Safe to call after `fork`.
    pub fn restore(&self) {
        let on_pipe =
            if PIPE_WAS_IGNORED.load(Ordering::Relaxed) { libc::SIG_IGN } else { libc::SIG_DFL };
        // SAFETY: no handler is installed, and the mask is whole.
        unsafe {
            libc::signal(libc::SIGPIPE, on_pipe);
            libc::signal(libc::SIGCHLD, self.on_child);
            libc::sigprocmask(libc::SIG_SETMASK, &self.mask, std::ptr::null_mut());
        }
    }
}

/// What a signal asks of the recorder.
pub enum Request {
    Pause,
    Resume,
    /// Something that would have ended an ordinary program.
    Stop,
}

pub struct Signals {
    pub inherited: Inherited,
    file: File,
    witness: Option<(libc::pid_t, UnixStream)>,
}

fn set_of(signals: impl IntoIterator<Item = c_int>) -> sigset_t {
    // SAFETY: a set is plain data, and all zeros is the empty one.
    unsafe {
        let mut set = std::mem::zeroed();
        signals.into_iter().for_each(|signal| _ = libc::sigaddset(&mut set, signal));
        set
    }
}

impl Signals {
    /// Blocks the signals, and reads them from now on. There must be no other thread yet.
    pub fn take_over() -> io::Result<Self> {
        let set = set_of(PASSED_ON.into_iter().chain([
            libc::SIGCHLD,
            libc::SIGXFSZ,
            PAUSE_SIGNAL,
            RESUME_SIGNAL,
        ]));
        let mut mask = set_of([]);
        // SAFETY: the sets are whole, and the new descriptor is ours.
        unsafe {
            libc::sigprocmask(libc::SIG_BLOCK, &set, &mut mask);
            let inherited =
                Inherited { mask, on_child: libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
            match libc::signalfd(-1, &set, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) {
                -1 => Err(io::Error::last_os_error()),
                file => Ok(Self { inherited, file: File::from_raw_fd(file), witness: None }),
            }
        }
    }

    /// Starts the witness. Without one, every signal is passed on.
    pub fn start_witness(&mut self) {
        let Ok((ours, theirs)) = UnixStream::pair() else { return };
        // SAFETY: the child makes only calls that are safe after `fork`.
        match unsafe { libc::fork() } {
            -1 => {}
            0 => witness(ours, theirs),
            pid => self.witness = Some((pid, ours)),
        }
    }

    /// Readable when a signal has come.
    pub fn waker(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    /// Passes on to `program` the signals that have come, up to the next that concerns us.
    pub fn next_request(&mut self, program: Option<u32>) -> Option<Request> {
        let mut info = [0; size_of::<libc::signalfd_siginfo>()];
        while self.file.read_exact(&mut info).is_ok() {
            let field = |offset: usize| {
                u32::from_ne_bytes(std::array::from_fn(|index| info[offset + index]))
            };
            let (signal, sender) =
                (field(0) as c_int, field(std::mem::offset_of!(libc::signalfd_siginfo, ssi_pid)));
            match (signal, program) {
                (PAUSE_SIGNAL, _) => return Some(Request::Pause),
                (RESUME_SIGNAL, _) => return Some(Request::Resume),
                (libc::SIGCHLD | libc::SIGXFSZ, _) | (libc::SIGWINCH, None) => {}
                (_, None) => return Some(Request::Stop),
                // SAFETY: these calls touch no memory.
                (_, Some(pid)) => unsafe {
                    let has_it =
                        self.group_has(signal) && libc::getpgid(pid as i32) == libc::getpgrp();
                    if !has_it && sender != pid {
                        libc::kill(pid as i32, signal);
                    }
                },
            }
        }
        None
    }

    fn group_has(&mut self, signal: c_int) -> bool {
        let mut answer = [0];
        let asked = self.witness.as_mut().map(|(_, line)| {
            line.write_all(&[signal as u8]).and_then(|()| line.read_exact(&mut answer))
        });
        asked.is_some_and(|asked| asked.is_ok()) && answer == [1]
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        if let Some((pid, _)) = self.witness {
            // SAFETY: the process is our child, and has not been waited for.
            unsafe {
                libc::kill(pid, libc::SIGKILL);
                libc::waitpid(pid, std::ptr::null_mut(), 0);
            }
        }
    }
}

/// Answers whether it has a signal pending, until the recorder is gone.
fn witness(other_end: UnixStream, mut line: UnixStream) -> ! {
    let (mut signal, at_once) = ([0], libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: the descriptors that are closed are never used again, and the arguments are whole.
    unsafe {
        [0, 1, 2, other_end.as_raw_fd()].into_iter().for_each(|file| _ = libc::close(file));
        // Under our name, `pkill emberline` would look like a signal to the group.
        libc::prctl(libc::PR_SET_NAME, c"signal-witness".as_ptr());
        while line.read_exact(&mut signal).is_ok() {
            let is_pending =
                libc::sigtimedwait(&set_of([signal[0].into()]), std::ptr::null_mut(), &at_once) > 0;
            let _ = line.write_all(&[is_pending.into()]);
        }
        libc::_exit(0)
    }
}
