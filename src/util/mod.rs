//! Time, clocks and other utilities that are independent of the domain.

pub(crate) mod clock;
pub(crate) mod msgpack;
pub(crate) mod prefetch;
pub(crate) mod string_map;
pub(crate) mod sync;
pub(crate) mod system;
pub(crate) mod time;
