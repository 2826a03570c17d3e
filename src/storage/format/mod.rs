//! The stored format: MessagePack with field names, in snapshots, the write-ahead log, spill pages and a cluster's topics.
//!
//! Working types derive no `Serialize`. Each has a `Stored…` twin in [`v2`] that fixes its stored names, and that serde checks
//! against it at compile time (a remote derive), so nothing is copied to write a snapshot. When a working field is renamed,
//! keep its stored name with `#[serde(rename = "…")]` on the twin. Twins deny unknown fields, so a forgotten name fails the
//! fixture tests and never loads as `None`. The enums that the config and the reports also spell, such as `JoinMode` and
//! `RejectionReason`, are stored under their public names.

pub(crate) mod encoding;
pub(crate) mod v1;
mod v1_detector;
pub(crate) mod v2;

/// Implements `Serialize` and `Deserialize` for each working type by its stored twin.
macro_rules! impl_stored {
    ($($working:ty => $stored:ident,)+) => {$(
        impl serde::Serialize for $working {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                $stored::serialize(self, serializer)
            }
        }

        impl<'de> serde::Deserialize<'de> for $working {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                $stored::deserialize(deserializer)
            }
        }
    )+};
}

/// Implements `Serialize` and `Deserialize` for a working type by its `From` conversions to and from another type.
macro_rules! impl_stored_via {
    ($working:ty, $stored:ty) => {
        impl serde::Serialize for $working {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                <$stored>::from(self.clone()).serialize(serializer)
            }
        }

        impl<'de> serde::Deserialize<'de> for $working {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                <$stored>::deserialize(deserializer).map(Self::from)
            }
        }
    };
}

pub(crate) use {impl_stored, impl_stored_via};
