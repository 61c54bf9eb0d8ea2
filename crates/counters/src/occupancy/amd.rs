//! Waves on one SIMD, by the rules of LLVM's AMDGPU back end.

use emberline_capture::{Launch, Occupancy, Resource};

/// A GPU and the mode that a kernel was compiled for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Target {
    /// The digits of its name in hexadecimal, so that gfx90a is 0x90a.
    version: u32,
    /// Lanes in a wave: 64, or on RDNA usually 32.
    pub wave_size: u32,
    /// Whether a group may spread over the two compute units of an RDNA work-group processor.
    pub spans_two_units: bool,
}

impl Target {
    /// The GPU with a name like `gfx942` or `gfx90a:xnack-`, in its default mode.
    pub fn named(name: &str) -> Option<Self> {
        let digits = name.strip_prefix("gfx")?.split(':').next()?;
        let version = u32::from_str_radix(digits, 16)
            .ok()
            .filter(|version| (0x800..0x1250).contains(version))?;
        let is_rdna = version >= 0x1000;
        Some(Self { version, wave_size: if is_rdna { 32 } else { 64 }, spans_two_units: is_rdna })
    }

    /// Whether accumulation registers come out of the same file as the other vector registers.
    pub fn has_unified_registers(&self) -> bool {
        matches!(self.version, 0x90a | 0x940..=0x95f)
    }

    /// The most waves on a SIMD, its vector registers a lane, and the unit that they are given out in.
    fn simd(&self) -> (u32, u32, u32) {
        let halves = if self.wave_size == 32 { 2 } else { 1 };
        match self.version {
            _ if self.has_unified_registers() => (8, 512, 8),
            ..0x1000 => (10, 256, 4),
            0x1000..0x1030 => (20, 512 * halves, 4 * halves),
            0x1100 | 0x1101 | 0x1151 | 0x1200.. => (16, 768 * halves, 12 * halves),
            _ => (16, 512 * halves, 8 * halves),
        }
    }

    /// The occupancy of `launch`, if its group, vector registers and LDS are known.
    pub fn occupancy(&self, launch: &Launch) -> Option<Occupancy> {
        let ((most, registers, granule), is_rdna) = (self.simd(), self.version >= 0x1000);
        let (vector, accumulation) =
            (launch.registers?.min(1024), launch.accumulation_registers.unwrap_or(0).min(1024));
        let used = if self.has_unified_registers() && accumulation > 0 {
            vector.next_multiple_of(4) + accumulation
        } else {
            vector.max(accumulation)
        };
        let by_scalar = match launch.scalar_registers.filter(|_| !is_rdna).unwrap_or(0) {
            0..=80 => most,
            81..=88 => 9,
            89..=100 => 8,
            _ => 7,
        };
        let units = if is_rdna && self.spans_two_units { 2 } else { 1 };
        let simds = if is_rdna { 2 * units } else { 4 };
        let lds: u32 = units * if self.version == 0x950 { 160 << 10 } else { 64 << 10 };
        let waves = super::group_size(launch)?.div_ceil(self.wave_size.max(1));
        let of_groups = |groups: u32| (groups.saturating_mul(waves)).div_ceil(simds);
        let allowed = [
            (Resource::Waves, of_groups(most * simds / waves)),
            (Resource::Registers, (registers / used.max(1).next_multiple_of(granule)).max(1)),
            (Resource::ScalarRegisters, by_scalar),
            (Resource::SharedMemory, of_groups(lds / launch.shared_bytes?.max(1))),
            // A group of one wave needs no barrier.
            (Resource::Groups, if waves == 1 { most } else { of_groups(16 * units) }),
        ];
        Some(Occupancy {
            most,
            allowed: allowed.map(|(resource, waves)| (resource, waves.min(most))).into(),
        })
    }
}
