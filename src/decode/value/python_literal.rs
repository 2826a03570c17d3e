//! Rewrites what Python's `repr` leaves in a CSV cell, such as `[np.float32(0.9), np.float32(0.1)]`, in JSON syntax.

use std::borrow::Cow;

use serde_json::Value as Json;

const DELIMITERS: [char; 11] = [',', ':', '(', ')', '[', ']', '{', '}', '=', '\'', '"'];

/// Removes constructor calls and their keyword arguments, turns tuples into arrays, and quotes strings and keys as
/// JSON does. Other text is copied, so the result is valid JSON only if `text` is a literal.
pub(crate) fn convert_to_json(text: &str) -> Cow<'_, str> {
    let has_bare_key = text.strip_prefix('{').is_some_and(|rest| !rest.trim_start().starts_with('"'));
    if !has_bare_key && memchr::memchr2(b'(', b'\'', text.as_bytes()).is_none() {
        return Cow::Borrowed(text);
    }
    convert_tokens(text).map_or(Cow::Borrowed(text), Cow::Owned)
}

/// `None` if a string or a parenthesis is unbalanced.
fn convert_tokens(mut rest: &str) -> Option<String> {
    let mut json = String::with_capacity(rest.len());
    // For each open parenthesis, the text that closes it: nothing for a call, a bracket for a tuple.
    let mut closers = Vec::new();
    while let Some(first) = rest.chars().next() {
        let word_length = rest.find(|character: char| DELIMITERS.contains(&character) || character.is_whitespace());
        let (word, after_word) = rest.split_at(word_length.unwrap_or(rest.len()));
        let consumed_length = match (first, after_word.chars().next()) {
            ('\'' | '"', _) => copy_string(rest, first, &mut json)?,
            ('(', _) => {
                closers.push("]");
                json.push('[');
                1
            }
            (')', _) => {
                json.push_str(closers.pop()?);
                1
            }
            _ if word.is_empty() => {
                json.push(first);
                first.len_utf8()
            }
            (_, Some('(')) => {
                closers.push("");
                word.len() + 1
            }
            (_, Some('=')) => {
                json.truncate(json.trim_end_matches([',', ' ', '\r', '\n']).len());
                find_closing_parenthesis(rest)?
            }
            _ => {
                copy_word(word, after_word.trim_start_matches(')').starts_with(':'), &mut json);
                word.len()
            }
        };
        rest = &rest[consumed_length..];
    }
    closers.is_empty().then_some(json)
}

fn copy_word(word: &str, is_key: bool, json: &mut String) {
    match word {
        _ if is_key => json.push_str(&Json::from(word).to_string()),
        "None" => json.push_str("null"),
        "True" => json.push_str("true"),
        "False" => json.push_str("false"),
        _ => json.push_str(word),
    }
}

/// Copies the string that `text` starts with, and returns its length in bytes with both quotes.
fn copy_string(text: &str, quote: char, json: &mut String) -> Option<usize> {
    let mut characters = text.char_indices().skip(1);
    json.push('"');
    loop {
        match characters.next()? {
            (index, character) if character == quote => {
                json.push('"');
                return Some(index + 1);
            }
            (_, '"') => json.push_str("\\\""),
            (_, '\\') => match characters.next()?.1 {
                '\'' => json.push('\''),
                escaped => json.extend(['\\', escaped]),
            },
            (_, character) => json.push(character),
        }
    }
}

/// The byte offset of the first `)` that has no `(` in `text`.
fn find_closing_parenthesis(text: &str) -> Option<usize> {
    let mut depth = 0;
    text.bytes().position(|byte| {
        depth += isize::from(byte == b'(') - isize::from(byte == b')');
        depth < 0
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn converts_reprs_and_leaves_other_text_unchanged() {
        for (text, expected) in [
            ("[np.float32(0.25), np.float32(0.75)]", "[0.25, 0.75]"),
            ("array([0.25, 0.75], shape=(2,), dtype=float32)", "[0.25, 0.75]"),
            ("tensor(0.5, device='cuda:0')", "0.5"),
            ("(0.25, 0.75)", "[0.25, 0.75]"),
            ("{np.int64(0): 0.25, 1: None}", r#"{"0": 0.25, "1": null}"#),
            (r#"{np.str_('é "b"'): 1, "it's (c)": 0}"#, r#"{"é \"b\"": 1, "it's (c)": 0}"#),
            ("{0.25,0.75}", "{0.25,0.75}"),
            ("it's", "it's"),
            ("a(b", "a(b"),
        ] {
            assert_eq!(convert_to_json(text), expected);
        }
    }
}
