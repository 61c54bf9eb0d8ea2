//! Turns a GPU's ticks, which wrap and drift, into the host's nanoseconds.

use ash::vk;

/// A calibration is repeated once it is this old. The first ones, which give the rate, come sooner.
const CALIBRATION_AGE: u64 = 50_000_000;
const FIRST_CALIBRATION_AGE: u64 = 1_000_000;
/// The most by which two clocks are believed to differ in rate.
const MOST_DRIFT: f64 = 0.002;
/// A rate that was measured over this long replaces even a more precise one, which may have wandered.
const SHORTEST_BASELINE: u64 = 40_000_000;
const LONGEST_BASELINE: u64 = 4_000_000_000;

/// Nanoseconds on `CLOCK_MONOTONIC`, the clock of all results.
#[inline]
pub fn monotonic() -> u64 {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

/// The valid bits of a timestamp.
#[derive(Clone, Copy, Debug)]
pub(super) struct Domain {
    unused_bits: u32,
}

impl Domain {
    pub fn new(valid_bits: u32) -> Self {
        Self { unused_bits: 64 - valid_bits.clamp(1, 64) }
    }

    pub fn mask(self, ticks: u64) -> u64 {
        ticks << self.unused_bits >> self.unused_bits
    }

    /// `ticks - base`, as the difference that is nearest to `expected` among those that wrapping allows.
    #[inline]
    pub fn difference(self, ticks: u64, base: u64, expected: i64) -> i64 {
        let excess = ticks.wrapping_sub(base).wrapping_sub(expected as u64);
        expected.wrapping_add((excess << self.unused_bits) as i64 >> self.unused_bits)
    }

    /// Work starts after its submit, so its first stamp is expected this far beyond it.
    fn lead(self) -> i64 {
        (1i64 << (63 - self.unused_bits).min(61)) / 8 * 7
    }
}

/// One moment on both clocks.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Point {
    pub ticks: u64,
    pub time: u64,
    pub error: u64,
}

type Calibrator = Box<dyn FnMut() -> Option<Point> + Send>;

/// Reads both clocks through `vkGetCalibratedTimestamps`, if that is `function`.
pub(super) unsafe fn calibrator(
    device: vk::Device,
    function: vk::PFN_vkVoidFunction,
) -> Option<Calibrator> {
    // SAFETY: the caller promises that this is its type.
    let function = unsafe {
        std::mem::transmute::<vk::PFN_vkVoidFunction, Option<vk::PFN_vkGetCalibratedTimestampsKHR>>(
            function,
        )
    }?;
    let domains = [vk::TimeDomainKHR::DEVICE, vk::TimeDomainKHR::CLOCK_MONOTONIC];
    Some(Box::new(move || {
        let infos =
            domains.map(|domain| vk::CalibratedTimestampInfoKHR::default().time_domain(domain));
        let (mut values, mut error, before) = ([0; 2], 0, monotonic());
        // SAFETY: the device is alive, and the arrays have two elements.
        unsafe { function(device, 2, infos.as_ptr(), values.as_mut_ptr(), &mut error) }
            .result()
            .ok()?;
        // A driver in a sandbox may read some other machine's clock.
        let after = monotonic();
        let (time, error) = if (before..=after).contains(&values[1]) {
            (values[1], error)
        } else {
            (before.midpoint(after), after - before)
        };
        Some(Point { ticks: values[0], time, error })
    }))
}

pub(super) struct Clock {
    nominal_period: f64,
    /// Nanoseconds a tick, as measured.
    period: f64,
    /// The part of it by which that may be wrong.
    doubt: f64,
    narrowest: Domain,
    calibrator: Option<Calibrator>,
    /// The point that the period is measured from, and the latest.
    points: Option<(Point, Point)>,
}

/// Maps the stamps of one submit, each near the one before.
pub(super) struct Mapping {
    from: Point,
    period: f64,
    domain: Domain,
    previous: i64,
    /// The most by which its times may be off.
    pub error: u64,
}

impl Mapping {
    /// The time of `ticks` if that is `possible`. If not, the stamp has no bearing on later ones.
    #[inline]
    pub fn time_within(&mut self, ticks: u64, possible: &std::ops::Range<u64>) -> Option<u64> {
        let (before, time) = (self.previous, self.time(ticks));
        self.previous = if possible.contains(&time) { self.previous } else { before };
        possible.contains(&time).then_some(time)
    }

    #[inline]
    fn time(&mut self, ticks: u64) -> u64 {
        self.previous = self.domain.difference(ticks, self.from.ticks, self.previous);
        self.from.time.saturating_add_signed((self.previous as f64 * self.period) as i64)
    }
}

impl Clock {
    pub fn new(period: f64, narrowest: Domain, calibrator: Option<Calibrator>) -> Self {
        Self {
            nominal_period: period,
            period,
            doubt: MOST_DRIFT,
            narrowest,
            calibrator,
            points: None,
        }
    }

    /// Calibrates, if that is possible and due. Gives the latest calibration.
    pub fn refresh(&mut self) -> Option<Point> {
        let is_due = self.points.is_none_or(|(first, latest)| {
            let baseline = latest.time.saturating_sub(first.time);
            monotonic().saturating_sub(latest.time)
                > baseline.clamp(FIRST_CALIBRATION_AGE, CALIBRATION_AGE)
        });
        if is_due && let Some(calibrate) = &mut self.calibrator {
            // A thread that is interrupted between the two readings gets a poor pair.
            match [calibrate(), calibrate()].into_iter().flatten().min_by_key(|point| point.error) {
                Some(point) => self.add(point),
                None => self.calibrator = None,
            }
        }
        self.points.map(|(_, latest)| latest).filter(|_| self.calibrator.is_some())
    }

    fn add(&mut self, point: Point) {
        let (mut first, latest) = self.points.unwrap_or((point, point));
        let elapsed = point.time.saturating_sub(first.time);
        let doubt = (first.error as f64 + point.error as f64 + self.period) / elapsed as f64;
        if doubt < if elapsed >= SHORTEST_BASELINE { MOST_DRIFT } else { self.doubt } {
            let ticks = self.narrowest.difference(
                point.ticks,
                first.ticks,
                (elapsed as f64 / self.period) as i64,
            );
            let period = elapsed as f64 / ticks as f64;
            // A GPU that has slept may have stopped its clock.
            if (period / self.nominal_period - 1.0).abs() < MOST_DRIFT + doubt {
                (self.period, self.doubt) = (period, doubt)
            } else {
                first = point
            }
        }
        self.points = Some((
            if elapsed > LONGEST_BASELINE && first.time != point.time { latest } else { first },
            point,
        ));
    }

    /// The mapping for work that was `submitted` with that calibration, wrote its `first` and `last`
    /// stamps, and was `seen` to be done.
    pub fn mapping(
        &mut self,
        domain: Domain,
        (submitted, then): (u64, Option<Point>),
        (first, last): (u64, u64),
        seen: u64,
    ) -> Mapping {
        let latest = self.points.map(|(_, latest)| latest);
        let mut from =
            then.or(latest).unwrap_or(Point { ticks: first, time: submitted, error: u64::MAX });
        let since = ((submitted as f64 - from.time as f64) / self.period) as i64;
        let previous = domain.difference(first, from.ticks, since.saturating_add(domain.lead()));
        let mut trial = Mapping { from, period: self.period, domain, previous, error: 0 };
        let (start, end) = (trial.time(first), trial.time(last));
        if then.is_some() {
            let drift = self.doubt.max(1e-6) * end.abs_diff(from.time) as f64;
            return Mapping {
                error: from.error + drift as u64 + self.period.ceil() as u64,
                previous,
                ..trial
            };
        }
        // With no calibration, all that is known is that work lies between its submit and now.
        let shift = (submitted.saturating_sub(start) as i64)
            .saturating_sub(end.saturating_sub(seen) as i64);
        let room = (seen - submitted).saturating_sub(end.saturating_sub(start));
        from = Point {
            ticks: first,
            time: start.saturating_add_signed(shift),
            error: if shift < 0 { room } else { from.error.min(room) },
        };
        self.points = Some((from, from));
        Mapping { from, error: from.error, previous: 0, ..trial }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn wrapping_and_drifting_ticks_map_within_the_stated_error(
            bits in 32..=64u32, period in 1.0..80.0f64, drift in -1e-4..1e-4f64, origin: u64,
            submits in prop::collection::vec((50_000_000..9_000_000_000u64, 0..3_000_000_000u64, 0..1_000_000_000u64), 2..20),
        ) {
            let domain = Domain::new(bits);
            let ticks = |time: u64| domain.mask(origin.wrapping_add((time as f64 / period * (1.0 + drift)) as u64));
            let point = |time| Point { ticks: ticks(time), time, error: 100 };
            let (mut clock, mut now) = (Clock::new(period, domain, None), 0);
            for (idle, queued, length) in submits {
                let (submitted, start, end) = (now + idle, now + idle + queued, now + idle + queued + length);
                now = end + SHORTEST_BASELINE;
                clock.add(point(submitted));
                clock.add(point(now));
                let mut mapping = clock.mapping(domain, (submitted, Some(point(submitted))), (ticks(start), ticks(end)), now);
                for time in [start, end] {
                    prop_assert!(mapping.time(ticks(time)).abs_diff(time) <= mapping.error && mapping.error < 10_000);
                }
            }
        }

        #[test]
        fn the_stated_error_holds_before_the_rate_is_known(
            drift in -1e-3..1e-3f64, queued in 0..20_000_000u64, length in 0..20_000_000u64, second in prop::option::of(0..40_000_000u64),
        ) {
            let ticks = |time: u64| (time as f64 * (1.0 + drift)) as u64;
            let point = |time| Point { ticks: ticks(time), time, error: 50 };
            let (mut clock, submitted) = (Clock::new(1.0, Domain::new(64), None), 1_000_000_000);
            let (start, end) = (submitted + queued, submitted + queued + length);
            clock.add(point(submitted));
            second.into_iter().for_each(|after| clock.add(point(submitted + after)));
            let mut mapping = clock.mapping(Domain::new(64), (submitted, Some(point(submitted))), (ticks(start), ticks(end)), end);
            prop_assert!(mapping.time(ticks(end)).abs_diff(end) <= mapping.error + 1);
        }

        #[test]
        fn without_calibration_work_stays_between_its_submit_and_its_read(
            origin: u64, submits in prop::collection::vec((0..1_000_000u64, 0..1_000_000u64, 0..1_000_000u64), 1..50),
        ) {
            let (mut clock, mut now) = (Clock::new(1.0, Domain::new(40), None), 1_000_000_000);
            for (queued, length, late) in submits {
                let (submitted, start) = (now, now + queued);
                now = start + length + late;
                let [first, last] = [start, start + length].map(|time| Domain::new(40).mask(origin.wrapping_add(time)));
                let mut mapping = clock.mapping(Domain::new(40), (submitted, None), (first, last), now);
                let (mapped_start, mapped_end) = (mapping.time(first), mapping.time(last));
                prop_assert!(submitted <= mapped_start && mapped_end == mapped_start + length && mapped_end <= now);
                prop_assert!(mapped_start.abs_diff(start) <= mapping.error);
            }
        }
    }
}
