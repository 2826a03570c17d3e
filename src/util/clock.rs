//! The wall clock, and a filter that delays sudden steps in it until they have persisted.

use std::time::Instant;

use parking_lot::Mutex;

use super::time::{HOUR, MINUTE, Millis};

/// A step up to this size is applied immediately.
const STEP_TOLERANCE: Millis = MINUTE;
/// A larger step is applied after it has persisted for this duration.
const STEP_CONFIRMATION_PERIOD: Millis = HOUR;

/// Returns the system time in milliseconds since the Unix epoch.
pub fn get_wall_time() -> Millis {
    jiff::Timestamp::now().as_millisecond()
}

/// A clock that follows the wall clock, but advances by uptime alone while a step is unconfirmed.
#[derive(Clone, Copy, Debug)]
pub struct StepFilteredClock {
    /// The filtered time, in milliseconds since the Unix epoch.
    pub time: Millis,
    /// The monotonic time of the last update, in milliseconds.
    pub uptime: Millis,
    /// `None` if `time` equals the wall time of the last update.
    pub pending_step: Option<PendingStep>,
}

/// A step of the wall clock that has not been confirmed yet.
#[derive(Clone, Copy, Debug)]
pub struct PendingStep {
    /// The uptime at which the step was first observed, in milliseconds.
    pub start_uptime: Millis,
    /// The wall time minus the filtered time, in milliseconds: the value of least magnitude since `start_uptime`.
    pub step_size: Millis,
}

impl StepFilteredClock {
    /// Creates a clock that is synchronized with `wall_time`.
    pub fn new(wall_time: Millis, uptime: Millis) -> Self {
        Self { time: wall_time, uptime, pending_step: None }
    }

    /// Returns the clock after observing `wall_time` at `uptime`.
    pub fn advance_to(self, wall_time: Millis, uptime: Millis) -> Self {
        let expected_time = self.time + (uptime - self.uptime);
        let step = wall_time - expected_time;
        if step.abs() <= STEP_TOLERANCE {
            return Self::new(wall_time, uptime);
        }
        let pending_step = match self.pending_step {
            Some(previous) if previous.step_size.signum() == step.signum() => {
                PendingStep { step_size: step.signum() * step.abs().min(previous.step_size.abs()), ..previous }
            }
            _ => PendingStep { start_uptime: uptime, step_size: step },
        };
        if uptime - pending_step.start_uptime >= STEP_CONFIRMATION_PERIOD {
            // Any remainder of the step starts a new confirmation period.
            return Self::new(expected_time + pending_step.step_size, uptime).advance_to(wall_time, uptime);
        }
        Self { time: expected_time, uptime, pending_step: Some(pending_step) }
    }
}

/// One reading of a [`Clock`].
#[derive(Clone, Copy, Debug)]
pub struct ClockSample {
    /// The unfiltered time, in milliseconds since the Unix epoch.
    pub wall_time: Millis,
    /// The monotonic time since the clock was created, in milliseconds.
    pub elapsed: Millis,
    filtered_time: Millis,
}

impl ClockSample {
    /// The earlier of the wall time and the filtered time. It has passed whether or not a pending step is correct.
    pub fn lower_bound(&self) -> Millis {
        self.wall_time.min(self.filtered_time)
    }

    /// The later of the wall time and the filtered time.
    pub fn upper_bound(&self) -> Millis {
        self.wall_time.max(self.filtered_time)
    }
}

/// A thread-safe time source with a step filter.
pub struct Clock {
    time_source: Box<dyn Fn() -> (Millis, Millis) + Send + Sync>,
    step_filter: Mutex<StepFilteredClock>,
}

impl Clock {
    /// Creates a clock that reads the operating system's clocks.
    pub fn system() -> Self {
        let start = Instant::now();
        Self::new(move || (get_wall_time(), start.elapsed().as_millis() as Millis))
    }

    /// Creates a clock that calls `time_source` for the wall time and the monotonic elapsed time, in milliseconds.
    pub fn new(time_source: impl Fn() -> (Millis, Millis) + Send + Sync + 'static) -> Self {
        let (wall_time, elapsed) = time_source();
        Self { time_source: Box::new(time_source), step_filter: Mutex::new(StepFilteredClock::new(wall_time, elapsed)) }
    }

    /// Reads the time source and updates the step filter.
    pub fn read_time(&self) -> ClockSample {
        let mut step_filter = self.step_filter.lock();
        let (wall_time, elapsed) = (self.time_source)();
        *step_filter = step_filter.advance_to(wall_time, elapsed);
        ClockSample { wall_time, elapsed, filtered_time: step_filter.time }
    }
}
