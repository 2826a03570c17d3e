//! Builds the label-to-class lookups of one model from its aliases and those of a source.

use crate::config::{Aliases, ModelMapping, SourceConfig};
use crate::types::event::NO_CLASS;
use crate::types::label::ClassLookup;
use crate::types::model::{ClassIndex, ModelSpec};

/// The class lookups of one model for one source.
pub(super) struct LabelLookups {
    /// The class names and the aliases that apply to every field.
    pub common: ClassLookup,
    /// `common`, with the prediction aliases and the abstention labels.
    pub prediction: ClassLookup,
    /// `common`, with the outcome aliases. An ignored label maps to [`NO_CLASS`].
    pub outcome: ClassLookup,
}

impl LabelLookups {
    /// Builds the lookups. An alias of `source` overrides one of `mapping`, and a per-field alias overrides both.
    pub(super) fn new(spec: &ModelSpec, mapping: &ModelMapping, source: &SourceConfig) -> Self {
        let classes = ClassLookup::new(&spec.classes);
        let rules = mapping.label_rules.clone().merge(source.label_rules.clone());

        let mut common_aliases = resolve_aliases(&mapping.aliases, &classes);
        common_aliases.extend(resolve_aliases(&source.aliases, &classes));

        let mut prediction_aliases = common_aliases.clone();
        prediction_aliases.extend(resolve_aliases(&rules.prediction_aliases, &classes));
        if let Some(abstain_class) = mapping.abstain_class {
            prediction_aliases.extend(rules.abstain_labels.iter().map(|label| (label.as_str(), abstain_class)));
        }

        let mut outcome_aliases = common_aliases.clone();
        // A source's constant outcome is a class name, which an outcome alias must not remap.
        if source.outcome.is_none() {
            outcome_aliases.extend(resolve_aliases(&rules.outcome_aliases, &classes));
        }
        let ignored_labels = rules.ignore_labels.iter().filter(|label| classes.find_class(label).is_none());
        outcome_aliases.extend(ignored_labels.map(|label| (label.as_str(), NO_CLASS)));

        Self {
            common: ClassLookup::with_aliases(&spec.classes, &common_aliases),
            prediction: ClassLookup::with_aliases(&spec.classes, &prediction_aliases),
            outcome: ClassLookup::with_aliases(&spec.classes, &outcome_aliases),
        }
    }
}

/// Returns each label of `aliases` with its class index, omitting those whose class is not in `classes`.
fn resolve_aliases<'a>(aliases: &'a Aliases, classes: &ClassLookup) -> Vec<(&'a str, ClassIndex)> {
    aliases.iter().filter_map(|(label, class)| Some((label.as_str(), classes.find_class(class)?))).collect()
}
