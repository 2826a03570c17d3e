//! The settings that map a model's records to events: field paths and label aliases.

use std::collections::BTreeMap;

use super::aliases::{Aliases, check_class, convert_aliases};
use super::error::{ConfigError, SettingError};
use super::fields::FieldMap;
use super::file::{ModelTable, Scalar};
use super::label_rules::LabelRules;
use super::{fields, model};
use crate::types::label::ClassLookup;
use crate::types::model::{ClassIndex, ModelSpec};

/// The validated decoding settings of one model.
#[derive(Clone, Debug, PartialEq)]
pub struct ModelMapping {
    /// The explicitly mapped field paths.
    pub fields: FieldMap,
    /// The aliases that apply to both predictions and outcomes.
    pub aliases: Aliases,
    /// The label settings that apply to only one of the two.
    pub label_rules: LabelRules,
    /// The class that an abstention counts as. `None` with more than two classes, unless `abstain_as` is set.
    pub abstain_class: Option<ClassIndex>,
    /// The classes in the order of the config, which is the order of the elements of a probability array.
    pub class_order: Vec<String>,
}

impl ModelMapping {
    /// Validates the decoding settings in `table`, merged with `rule_overrides`. `key_prefix` is prepended to the key
    /// in an error.
    pub(super) fn from_table(
        key_prefix: &str,
        table: ModelTable,
        rule_overrides: LabelRules,
        spec: &ModelSpec,
    ) -> Result<Self, ConfigError> {
        fields::validate_field_map(
            &format!("{key_prefix}fields"),
            &table.fields,
            &Vec::from_iter(spec.iter_declared_fields().cloned()),
        )?;
        let label_rules = LabelRules::from(&table).merge(rule_overrides).validate(key_prefix, &[spec])?;
        let abstain_class = resolve_abstain_class(&table, &label_rules, spec)
            .map_err(|error| ConfigError::new(format!("{key_prefix}abstain_as"), error))?;
        Ok(Self {
            label_rules,
            abstain_class,
            aliases: validate_aliases(&format!("{key_prefix}aliases"), &table.aliases, &[spec])?,
            class_order: model::resolve_classes(&table)
                .map_err(|error| ConfigError::new(format!("{key_prefix}classes"), error))?,
            fields: table.fields,
        })
    }
}

fn resolve_abstain_class(
    table: &ModelTable,
    rules: &LabelRules,
    spec: &ModelSpec,
) -> Result<Option<ClassIndex>, SettingError> {
    match &table.abstain_as {
        Some(name) => Ok(Some(model::find_class(&name.0, &spec.classes)?)),
        None if spec.classes.len() == 2 => Ok(Some(0)),
        None if rules.abstain_labels.is_empty() => Ok(None),
        None => Err(SettingError::MissingAbstainClass),
    }
}

/// Checks that each alias in `table` maps to a class, and that its label is not the name of a different class.
pub(super) fn validate_aliases(
    key: &str,
    table: &BTreeMap<String, Scalar>,
    specs: &[&ModelSpec],
) -> Result<Aliases, ConfigError> {
    for (label, Scalar(class)) in table {
        let alias_key = format!("{key}.{label}");
        check_class(class, specs).map_err(|error| ConfigError::new(&alias_key, error))?;
        for spec in specs {
            let lookup = ClassLookup::new(&spec.classes);
            if let Some(label_class) = lookup.find_class(label)
                && let Some(alias_class) = lookup.find_class(class)
                && label_class != alias_class
            {
                let message = format!("{label:?} already names another class; remove the alias");
                return Err(ConfigError::new(alias_key, message));
            }
        }
    }
    Ok(convert_aliases(table))
}
