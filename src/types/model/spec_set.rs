//! The specs of all models, by name.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{DEFAULT_MODEL, ModelSpec};

/// The accepted model names and their specs.
#[derive(Clone, Debug, PartialEq)]
pub enum ModelSpecs {
    /// The config has no `[model.*]` table: every name is accepted, and all models share one spec.
    Any(Arc<ModelSpec>),
    /// Only these names are accepted.
    Named(BTreeMap<String, Arc<ModelSpec>>),
}

impl ModelSpecs {
    /// Returns the spec of the model `name`. `None` if the name is not accepted.
    pub fn get(&self, name: &str) -> Option<&Arc<ModelSpec>> {
        match self {
            Self::Any(spec) => Some(spec),
            Self::Named(specs) => specs.get(name),
        }
    }

    /// Returns the names of the models whose `outcomes_of` is `champion`.
    pub fn list_challengers<'a>(&'a self, champion: &'a str) -> impl Iterator<Item = &'a str> {
        let named_specs = match self {
            Self::Any(_) => None,
            Self::Named(specs) => Some(specs),
        };
        named_specs
            .into_iter()
            .flatten()
            .filter(move |(_, spec)| spec.outcomes_of.as_deref() == Some(champion))
            .map(|(name, _)| name.as_str())
    }

    /// The models that are reported before any event names them.
    pub fn list_declared_names(&self) -> Vec<&str> {
        match self {
            Self::Any(_) => vec![DEFAULT_MODEL],
            Self::Named(specs) => specs.keys().map(String::as_str).collect(),
        }
    }
}
