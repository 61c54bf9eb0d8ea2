//! A stream to the recorder with its unwinder, and the pool through which threads pass them on.

use std::cell::{Cell, UnsafeCell};
use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};

use emberline_channel::{
    Clock, ImageId, MemoryCall, Message, PoolTag, Region, Sender, StackRef, Ticks,
};
use emberline_unwind::arch::{Caller, Registers, prefetch};
use emberline_unwind::local::{LoadedModule, Sink, Unwinder};
use rustix::mm::{MapFlags, ProtFlags};

use crate::process::{self, Link, PER_FORK};
use crate::thread::Start;

const SCRATCH_STACK_BYTES: usize = 60 << 10;

pub struct Stream {
    output: Output,
    #[cfg_attr(not(feature = "heap"), expect(dead_code))]
    pub region: Region<'static>,
    unwinder: Unwinder,
}

struct Output {
    sender: Sender<'static>,
    clock: Clock,
    link: &'static Link,
}

#[inline(always)]
fn now(clock: Clock) -> Ticks {
    if PER_FORK.is_threaded.load(Ordering::Relaxed) { clock.now() } else { clock.now_unordered() }
}

impl Sink for Output {
    #[inline(never)]
    fn module(&mut self, module: LoadedModule) {
        let mut joined = [0; 512];
        let folder = &self.link.folder;
        let path = match module.path {
            [] => &self.link.program,
            [b'/' | b'[', ..] => module.path,
            relative => {
                let bytes = folder.iter().chain(b"/").chain(relative);
                let length = joined.iter_mut().zip(bytes).map(|(slot, &byte)| *slot = byte).count();
                &joined[..length]
            }
        };
        let LoadedModule { range, bias, build_id, .. } = module;
        self.sender.message(
            now(self.clock),
            &Message::Module { start: range.start, end: range.end, bias, path, build_id },
        );
    }

    fn code(&mut self, id: u32, function: &str, file: &str) {
        self.sender.message(now(self.clock), &Message::Code { id, function, file });
    }

    fn stack(&mut self, id: u32, keep: usize, frames: &[u64]) {
        self.sender.stack(now(self.clock), id, keep, frames.iter().copied());
    }
}

impl Stream {
    pub fn new(link: &'static Link, image: ImageId) -> Self {
        let output =
            Output { sender: Sender::new(link.region, image), clock: link.settings.clock, link };
        Self { output, region: link.region, unwinder: Unwinder::default() }
    }

    /// Whether the recorder has been seen to be gone.
    #[inline(always)]
    pub fn is_stopped(&self) -> bool {
        self.output.sender.is_stopped()
    }

    pub fn send(&mut self, message: &Message) {
        self.output.sender.message(now(self.output.clock), message);
    }

    #[inline(always)]
    pub fn send_launch(&mut self) {
        self.output.sender.launch();
    }

    /// Sends `call`, with the stack from `caller` outwards if there is one.
    #[inline(always)]
    pub fn send_memory(&mut self, call: MemoryCall, caller: Option<&Caller>) {
        let Output { sender, clock, .. } = &mut self.output;
        // The clock waits for all loads before it, so those of the stack come after.
        let time = match call.pool {
            PoolTag::HEAP => sender.stamp(|| now(*clock)),
            _ => now(*clock),
        };
        let stack = match caller {
            Some(caller) => self.unwinder.capture(caller, &mut self.output),
            None => 0,
        };
        self.output.sender.memory(time, MemoryCall { stack, ..call });
        self.look_ahead();
    }

    /// The stack from `caller` outwards, for use at any time by any thread.
    pub fn capture_for_good(&mut self, caller: &Caller) -> StackRef {
        self.unwinder.make_ids_permanent();
        let stack = self.unwinder.capture(caller, &mut self.output);
        self.look_ahead();
        StackRef { stack, stream: self.output.sender.stream() }
    }

    /// Has the cache fetch the room for the next records. They come too far apart for the CPU to foresee
    /// it, and a store that misses holds up the program's own.
    #[inline(always)]
    fn look_ahead(&self) {
        prefetch(self.output.sender.ahead());
    }

    pub fn define_sample(&mut self, registers: &Registers) {
        self.unwinder.sample(registers, &mut self.output);
    }

    pub fn define_single_frame(&mut self, address: u64) -> u32 {
        self.unwinder.single_frame(address, &mut self.output)
    }
}

/// The home of a stream. It begins as fresh pages, and is never freed.
#[repr(C, align(16))]
pub struct Berth {
    /// For a signal handler, which may have been given little stack.
    scratch: UnsafeCell<[MaybeUninit<u8>; SCRATCH_STACK_BYTES]>,
    /// The image that `stream` was opened for, or 0 if it has not been.
    image: Cell<u32>,
    /// The thread that the recorder believes to have it.
    tid: Cell<u32>,
    next: Cell<*mut Berth>,
    /// Carries a new thread's start from its creator.
    pub start: Cell<Start>,
    stream: UnsafeCell<MaybeUninit<Stream>>,
}

impl Berth {
    pub fn scratch_top(&self) -> *mut u8 {
        self.scratch.get().wrapping_add(1).cast()
    }

    /// The stream, if it is open in this process for this thread.
    ///
    /// # Safety
    /// The berth is this thread's, and the stream is not already borrowed.
    #[inline(always)]
    #[expect(clippy::mut_from_ref, reason = "the caller vouches for exclusive use")]
    pub unsafe fn ready(&self) -> Option<&mut Stream> {
        let is_current =
            self.tid.get() != 0 && self.image.get() == PER_FORK.image.load(Ordering::Relaxed);
        // SAFETY: a berth is given a thread only once its stream is open.
        is_current.then(|| unsafe { (*self.stream.get()).assume_init_mut() })
    }

    /// The stream, which is opened or handed to this thread if need be.
    ///
    /// # Safety
    /// As for [`ready`](Self::ready).
    #[cold]
    #[expect(clippy::mut_from_ref, reason = "the caller vouches for exclusive use")]
    pub unsafe fn open(&self, link: &'static Link, may_wait: bool) -> Option<&mut Stream> {
        // SAFETY: the stream is ours to use, and has been written if the image is not 0.
        unsafe {
            let slot = &mut *self.stream.get();
            if self.image.get() == 0 || self.image.get() != PER_FORK.image.load(Ordering::Relaxed) {
                self.tid.set(0);
                let (image, stream) = process::open_stream(link, may_wait)?;
                if self.image.replace(image.0) != 0 {
                    slot.assume_init_drop();
                }
                slot.write(stream);
            }
            if self.tid.get() == 0 {
                self.tid.set(rustix::thread::gettid().as_raw_nonzero().get() as u32);
                slot.assume_init_mut()
                    .unwinder
                    .set_stack_top(crate::thread::stack_top(self.tid.get()));
                slot.assume_init_mut().send(&Message::Thread { tid: self.tid.get() });
            }
            Some(slot.assume_init_mut())
        }
    }

    /// The thread that has it.
    #[inline]
    pub fn tid(&self) -> u32 {
        self.tid.get()
    }
}

/// Berths that no thread has. Reusing them keeps memory in step with the threads alive at once.
pub struct Pool {
    is_locked: AtomicBool,
    first: AtomicPtr<Berth>,
}

impl Pool {
    pub const fn new() -> Self {
        Self { is_locked: AtomicBool::new(false), first: AtomicPtr::new(std::ptr::null_mut()) }
    }

    /// Never waits, since a signal handler may have interrupted the lock's holder.
    pub fn take(&self) -> Option<&'static Berth> {
        if !self.is_locked.swap(true, Ordering::Acquire) {
            // SAFETY: berths are never freed, and those in the list are the lock holder's.
            let first = unsafe { self.first.load(Ordering::Relaxed).as_ref() };
            first.inspect(|first| self.first.store(first.next.get(), Ordering::Relaxed));
            self.is_locked.store(false, Ordering::Release);
            if first.is_some() {
                return first;
            }
        }
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a fresh mapping, and zeros are a valid berth.
        unsafe {
            let pages = rustix::mm::mmap_anonymous(
                std::ptr::null_mut(),
                size_of::<Berth>(),
                access,
                MapFlags::PRIVATE,
            );
            Some(NonNull::new(pages.ok()?.cast())?.as_ref())
        }
    }

    pub fn give_back(&self, berth: &'static Berth) {
        berth.tid.set(0);
        while self.is_locked.swap(true, Ordering::Acquire) {
            std::thread::yield_now();
        }
        berth.next.set(self.first.load(Ordering::Relaxed));
        self.first.store(std::ptr::from_ref(berth).cast_mut(), Ordering::Relaxed);
        self.is_locked.store(false, Ordering::Release);
    }

    /// After `fork`, the list may be half changed by a thread that is gone.
    pub fn abandon(&self) {
        self.first.store(std::ptr::null_mut(), Ordering::Relaxed);
        self.is_locked.store(false, Ordering::Relaxed);
    }
}
