//! `--file-field`: field mappings that apply to some of a command's files.

use std::path::{Component, Path};

use crate::source::file::inputs::InputFile;

/// The flag, for the commands that read files.
#[derive(clap::Args)]
pub(crate) struct FileFieldArgs {
    /// As --field, for one file or directory, such as labels.csv:outcome=Survived; repeatable
    #[arg(long = "file-field", value_name = "FILE:NAME=PATH", allow_hyphen_values = true)]
    mappings: Vec<String>,
}

impl FileFieldArgs {
    /// Adds each mapping to [`InputFile::field_overrides`] of the inputs that it names. Fails for one that names none.
    pub(crate) fn apply_to(&self, inputs: &mut [InputFile]) -> anyhow::Result<()> {
        for mapping in &self.mappings {
            // FILE and PATH may contain `:` and `=`, so the inputs decide where FILE ends.
            let mut splits = mapping.match_indices(':').filter_map(|(index, _)| {
                let (name, path) = mapping[index + 1..].split_once('=')?;
                Some((&mapping[..index], name, path))
            });
            let Some((file, name, path)) =
                splits.find(|(file, ..)| inputs.iter().any(|input| contains_input(file, input)))
            else {
                anyhow::bail!(
                    "--file-field {mapping:?} names no input; write FILE:NAME=PATH, \
                     with FILE spelled as among the arguments, such as labels.csv:outcome=label"
                );
            };
            for input in inputs.iter_mut().filter(|input| contains_input(file, input)) {
                input.field_overrides.push((name.to_owned(), path.to_owned()));
            }
        }
        Ok(())
    }
}

/// Whether `file` is the path of `input` or of a directory above it.
fn contains_input(file: &str, input: &InputFile) -> bool {
    fn strip_current_directory(path: &Path) -> &Path {
        path.strip_prefix(Component::CurDir).unwrap_or(path)
    }
    !file.is_empty() && strip_current_directory(&input.path).starts_with(strip_current_directory(Path::new(file)))
}
