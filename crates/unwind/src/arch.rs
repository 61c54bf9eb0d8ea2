//! Everything that is particular to x86-64.

use std::arch::asm;

#[cfg(not(target_arch = "x86_64"))]
compile_error!("Emberline's unwinder supports only x86-64");

/// DWARF's number for the frame pointer.
pub const FP: u16 = 6;
/// DWARF's number for the stack pointer.
pub const SP: u16 = 7;
/// DWARF's number for the instruction pointer and the return address.
pub const IP: u16 = 16;
pub(crate) const REGISTERS: usize = 17;
/// How far below the canonical frame address a call leaves its return address.
pub(crate) const RETURN_SLOT: u64 = 8;
/// The registers that a function gives back as it found them: rbx, rbp, r12 to r15.
pub(crate) const PRESERVED: u32 = 1 << 3 | 1 << FP | 0xf << 12;

/// perf's number for each register, in DWARF's order.
const PERF_NUMBERS: [u32; REGISTERS] = [0, 3, 2, 1, 4, 5, 6, 7, 16, 17, 18, 19, 20, 21, 22, 23, 8];
/// The `sample_regs_user` that asks perf for all of them.
pub const PERF_REGISTER_MASK: u64 = 0xff_01ff;

/// The general registers, as far as they are known.
#[derive(Clone, Copy, Debug, Default)]
pub struct Registers {
    values: [u64; REGISTERS],
    known: u32,
}

impl Registers {
    /// Only an instruction and a stack pointer.
    pub fn at(ip: u64, sp: u64) -> Self {
        let mut registers = Self::default();
        registers.set(IP, Some(ip));
        registers.set(SP, Some(sp));
        registers
    }

    /// The register with this DWARF number.
    #[inline]
    pub fn get(&self, number: u16) -> Option<u64> {
        self.values.get(usize::from(number)).copied().filter(|_| self.known >> number & 1 == 1)
    }

    /// Sets or forgets the register with this DWARF number.
    #[inline]
    pub fn set(&mut self, number: u16, value: Option<u64>) {
        if let Some(slot) = self.values.get_mut(usize::from(number)) {
            *slot = value.unwrap_or(0);
            self.known = self.known & !(1 << number) | u32::from(value.is_some()) << number;
        }
    }

    pub(crate) fn keep_only(&mut self, mask: u32) {
        self.known &= mask;
    }

    /// From a perf sample, in which `value(n)` is the n-th of the registers in `mask`.
    pub fn from_perf(mask: u64, value: impl Fn(usize) -> Option<u64>) -> Self {
        let mut registers = Self::default();
        for (number, bit) in (0..).zip(PERF_NUMBERS).filter(|&(_, bit)| mask >> bit & 1 == 1) {
            registers.set(number, value((mask & ((1 << bit) - 1)).count_ones() as usize));
        }
        registers
    }

    /// Those of the code that a signal interrupted.
    pub fn from_signal(context: &libc::ucontext_t) -> Self {
        use libc::*;
        let order = [
            REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI, REG_RBP, REG_RSP, REG_R8, REG_R9,
            REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15, REG_RIP,
        ];
        let values = order.map(|index| context.uc_mcontext.gregs[index as usize] as u64);
        Self { values, known: (1 << REGISTERS) - 1 }
    }

    /// Whether the thread has just left a system call, which puts its return address in rcx.
    pub fn follows_system_call(&self) -> bool {
        self.get(2) == self.get(IP)
    }

    /// Those that survive a call, at this very place.
    #[inline(always)]
    pub(crate) fn here() -> Self {
        let mut values = [0u64; REGISTERS];
        // SAFETY: writes only inside `values`, and clobbers only the registers that it names.
        unsafe {
            asm!(
                "mov [rdi + 3*8], rbx", "mov [rdi + 6*8], rbp", "mov [rdi + 7*8], rsp",
                "mov [rdi + 12*8], r12", "mov [rdi + 13*8], r13", "mov [rdi + 14*8], r14",
                "mov [rdi + 15*8], r15", "lea rax, [rip]", "mov [rdi + 16*8], rax",
                in("rdi") values.as_mut_ptr(), out("rax") _, options(nostack, preserves_flags),
            );
        }
        Self { values, known: PRESERVED | 1 << SP | 1 << IP }
    }
}

/// The caller's frame pointer and return address, where [`entry_point!`](crate::entry_point) left
/// them on the stack.
#[repr(C)]
pub struct Caller {
    pub(crate) frame_pointer: u64,
    pub(crate) return_address: u64,
}

impl Caller {
    /// Where the call will return to.
    pub fn return_address(&self) -> u64 {
        self.return_address
    }
}

/// Defines a C function that calls `$target` with the same arguments and then a [`&Caller`](Caller).
///
/// The arguments must be integers or pointers, five at most.
#[macro_export]
macro_rules! entry_point {
    ($(#[$attribute:meta])* $visibility:vis fn $name:ident($($argument:ty),*) $(-> $result:ty)? = $target:path) => {
        $(#[$attribute])*
        #[unsafe(naked)]
        $visibility unsafe extern "C-unwind" fn $name($(_: $argument),*) $(-> $result)? {
            $crate::entry_point!(@body $crate::entry_point!(@register $($argument),*), $target)
        }
        const _: unsafe extern "C-unwind" fn($($argument,)* &$crate::arch::Caller) $(-> $result)? = $target;
    };
    (@body $register:expr, $target:path) => {
        ::core::arch::naked_asm!(
            ".cfi_startproc",
            "push rbp",
            ".cfi_def_cfa_offset 16",
            concat!("mov ", $register, ", rsp"),
            "call {}",
            "pop rbp",
            ".cfi_def_cfa_offset 8",
            "ret",
            ".cfi_endproc",
            sym $target,
        )
    };
    (@register) => { "rdi" };
    (@register $a:ty) => { "rsi" };
    (@register $a:ty, $b:ty) => { "rdx" };
    (@register $a:ty, $b:ty, $c:ty) => { "rcx" };
    (@register $a:ty, $b:ty, $c:ty, $d:ty) => { "r8" };
    (@register $a:ty, $b:ty, $c:ty, $d:ty, $e:ty) => { "r9" };
}

/// Calls `function` with a [`Caller`] that stands for the place of this call.
#[inline(always)]
pub fn with_caller<F: FnMut(&Caller)>(mut function: F) {
    extern "C-unwind" fn call<F: FnMut(&Caller)>(function: &mut F, caller: &Caller) {
        function(caller);
    }
    #[unsafe(naked)]
    unsafe extern "C-unwind" fn enter<F: FnMut(&Caller)>(function: &mut F) {
        entry_point!(@body "rsi", call::<F>)
    }
    // SAFETY: the arguments are those that `call` takes.
    unsafe { enter(&mut function) }
}

/// Calls `function` on another stack.
///
/// # Safety
/// `top` is aligned to 16 bytes, and ends enough memory that nothing else uses meanwhile.
pub unsafe fn on_stack(top: *mut u8, mut function: &mut dyn FnMut()) {
    extern "C" fn call(function: &mut &mut dyn FnMut()) {
        function();
    }
    #[unsafe(naked)]
    unsafe extern "C" fn switch(function: &mut &mut dyn FnMut(), top: *mut u8) {
        std::arch::naked_asm!(
            ".cfi_startproc",
            "push rbp", ".cfi_def_cfa_offset 16", ".cfi_offset rbp, -16",
            "mov rbp, rsp", ".cfi_def_cfa_register rbp",
            "mov rsp, rsi", "call {}", "leave", ".cfi_def_cfa rsp, 8", "ret",
            ".cfi_endproc",
            sym call,
        )
    }
    // SAFETY: as the caller promises.
    unsafe { switch(&mut function, top) }
}

/// Defines a function that gives the current thread's `$slot`, which begins as zeros and is not `Sync`.
///
/// It uses the initial-exec model: one instruction, and no `__tls_get_addr`, which may allocate.
/// By `unsafe` the user promises that zeros are a valid `$slot`.
#[macro_export]
macro_rules! thread_slot {
    ($(#[$attribute:meta])* unsafe $visibility:vis fn $name:ident() -> &$slot:ty) => {
        ::core::arch::global_asm!(
            ".pushsection .tbss,\"awT\",@nobits",
            ".balign 16",
            concat!(".globl emberline_", stringify!($name)),
            concat!(".hidden emberline_", stringify!($name)),
            concat!("emberline_", stringify!($name), ": .zero {}"),
            ".popsection",
            const size_of::<$slot>(),
        );

        $(#[$attribute])*
        #[inline(always)]
        $visibility fn $name() -> &'static $slot {
            let address: *const $slot;
            // SAFETY: the first word of a thread's control block is its own address. The slot lasts
            // as long as the thread, which alone can use it.
            unsafe {
                ::core::arch::asm!(
                    "mov {0}, fs:0",
                    concat!("add {0}, [rip + emberline_", stringify!($name), "@gottpoff]"),
                    out(reg) address,
                    options(nostack, readonly, pure),
                );
                &*address
            }
        }
    };
}

/// A system call that leaves `errno` alone. An error is a small negative number.
///
/// # Safety
/// As the call demands.
#[inline]
pub unsafe fn system_call(number: libc::c_long, arguments: [u64; 6]) -> i64 {
    let result;
    // SAFETY: as the caller promises.
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") number => result,
            in("rdi") arguments[0], in("rsi") arguments[1], in("rdx") arguments[2],
            in("r10") arguments[3], in("r8") arguments[4], in("r9") arguments[5],
            lateout("rcx") _, lateout("r11") _, options(nostack),
        );
    }
    result
}

/// Reads a word that may belong to anyone, and may be changing or never written.
///
/// # Safety
/// The page is readable.
#[inline(always)]
pub(crate) unsafe fn peek(address: u64) -> u64 {
    let value;
    // SAFETY: as the caller promises.
    unsafe {
        asm!("mov {}, [{}]", lateout(reg) value, in(reg) address, options(nostack, readonly, pure, preserves_flags));
    }
    value
}

/// Adds to each sum the word that is so many `words` above `base`, then multiplies it by its factor.
///
/// # Safety
/// As for [`peek`].
#[inline(always)]
pub(crate) unsafe fn add_and_multiply(
    sums: &mut [u64; 4],
    base: u64,
    words: &[u16; 4],
    factors: &[u64; 4],
) {
    macro_rules! lanes {
        ($($lane:literal)*) => {$(
            asm!(
                "add {sum}, [{base} + 8 * {words}]",
                "imul {sum}, [{factors} + 8 * {lane}]",
                sum = inout(reg) sums[$lane], base = in(reg) base, words = in(reg) u64::from(words[$lane]),
                factors = in(reg) factors, lane = const $lane, options(nostack, readonly, pure),
            );
        )*};
    }
    // SAFETY: as the caller promises.
    unsafe {
        lanes!(0 1 2 3);
    }
}

/// [`peek`] at so many `words` above `base`, in one instruction.
///
/// # Safety
/// The page is readable.
#[inline(always)]
pub(crate) unsafe fn peek_above(base: u64, words: u64) -> u64 {
    let value;
    // SAFETY: as the caller promises.
    unsafe {
        asm!("mov {}, [{} + 8*{}]", lateout(reg) value, in(reg) base, in(reg) words, options(nostack, readonly, pure, preserves_flags));
    }
    value
}

/// Has the cache fetch the line at `address`, which need not be mapped, while other work goes on.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    // SAFETY: the instruction is only a hint, and never faults.
    unsafe {
        asm!("prefetchw [{}]", in(reg) address.addr(), options(nostack, readonly, preserves_flags))
    };
}

/// Whether the eight bytes `before` a return address end with a call instruction.
/// Gives the distance from the return address to the callee if the call is direct.
pub fn preceding_call(before: [u8; 8]) -> Option<Option<i64>> {
    if let [.., 0xe8, a, b, c, d] = before {
        return Some(Some(i32::from_le_bytes([a, b, c, d]).into()));
    }
    let indirect = |length: usize| before[8 - length] == 0xff && before[9 - length] & 0x38 == 0x10;
    [2, 3, 4, 6, 7].into_iter().any(indirect).then_some(None)
}

/// The distances from the stack pointer to the frame pointer that a function which begins with
/// `code` is likely to have: the room that it makes for locals, and a few pushed registers.
pub fn likely_frame_sizes(code: &[u8]) -> impl Iterator<Item = u64> + use<> {
    let locals = (0..code.len()).find_map(|at| match code[at..] {
        [0x48, 0x83, 0xec, size, ..] => Some(u64::from(size)),
        [0x48, 0x83, 0xc4, 0x80, ..] => Some(128),
        [0x48, 0x81, 0xec, a, b, c, d, ..] => Some(u32::from_le_bytes([a, b, c, d]).into()),
        _ => None,
    });
    locals.into_iter().chain([0]).flat_map(|locals| (0..=7).map(move |pushes| locals + 8 * pushes))
}

/// Defines a C function like `execl`, which takes a pointer and then any number of pointers. It calls
/// `$target` with the first, and with the others as an array.
#[macro_export]
macro_rules! variadic_entry_point {
    ($(#[$attribute:meta])* fn $name:ident = $target:path) => {
        $(#[$attribute])*
        #[unsafe(naked)]
        unsafe extern "C" fn $name() {
            // The arguments in registers go just below those on the stack, over the return address.
            ::core::arch::naked_asm!(
                "pop rax", "push r9", "push r8", "push rcx", "push rdx", "push rsi",
                "mov rsi, rsp", "push rax", "call {}",
                "pop rcx", "add rsp, 40", "push rcx", "ret",
                sym $target,
            )
        }
    };
}
