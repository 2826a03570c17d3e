//! Deserializes the MessagePack that `rmp_serde` writes.
//!
//! `rmp_serde`'s own deserializer instantiates its dispatch on all markers for each visitor and each reader type, which
//! for the stored types would be a third of this crate's code. Here the parser is not generic, and each method calls only
//! the visitor methods that its type can need.

use std::io::Read;

use serde::de::value::Error;
use serde::de::{self, DeserializeOwned, DeserializeSeed, Error as _, Expected, Unexpected, Visitor};
use serde::{Deserialize, Deserializer};

/// The reason why input is not the MessagePack of the expected type.
pub(crate) type DecodeError = Error;

/// Limits the recursion of a self-describing type, such as `serde_json::Value`.
const MAX_DEPTH: u32 = 256;

/// Deserializes the value at the start of `bytes`.
pub(crate) fn from_slice<'de, T: Deserialize<'de>>(bytes: &'de [u8]) -> Result<T, DecodeError> {
    T::deserialize(&mut Parser::new(Input::Slice(bytes)))
}

/// Deserializes the next value of `reader`, which should be buffered.
pub(crate) fn from_reader<T: DeserializeOwned>(reader: &mut dyn Read) -> Result<T, DecodeError> {
    T::deserialize(&mut Parser::new(Input::Reader(reader, Vec::new())))
}

enum Input<'de> {
    Slice(&'de [u8]),
    /// The buffer holds the latest string or binary value.
    Reader(&'de mut dyn Read, Vec<u8>),
}

/// A scalar, or the header of a value with its length in bytes, elements or entries.
#[derive(Clone, Copy)]
enum Token {
    Nil,
    Bool(bool),
    Unsigned(u64),
    Signed(i64),
    Float(f64),
    String(u32),
    Binary(u32),
    Array(u32),
    Map(u32),
}

/// The content of a string or binary value.
enum Content<'de, 'b, T: ?Sized> {
    Borrowed(&'de T),
    Buffered(&'b T),
}

struct Parser<'de> {
    input: Input<'de>,
    /// A token that is returned before any further input is read.
    pending_token: Option<Token>,
    depth: u32,
}

impl Token {
    #[cold]
    fn to_type_error(self, expected: &dyn Expected) -> Error {
        let unexpected = match self {
            Self::Nil => Unexpected::Unit,
            Self::Bool(value) => Unexpected::Bool(value),
            Self::Unsigned(value) => Unexpected::Unsigned(value),
            Self::Signed(value) => Unexpected::Signed(value),
            Self::Float(value) => Unexpected::Float(value),
            Self::String(_) => Unexpected::Other("string"),
            Self::Binary(_) => Unexpected::Other("binary"),
            Self::Array(_) => Unexpected::Seq,
            Self::Map(_) => Unexpected::Map,
        };
        Error::invalid_type(unexpected, expected)
    }
}

#[cold]
fn create_truncation_error() -> Error {
    Error::custom("the input ends within a value")
}

impl<'de> Parser<'de> {
    fn new(input: Input<'de>) -> Self {
        Self { input, pending_token: None, depth: 0 }
    }

    fn read_array<const N: usize>(&mut self) -> Result<[u8; N], Error> {
        match &mut self.input {
            Input::Slice(remaining) => {
                let (bytes, rest) = remaining.split_first_chunk().ok_or_else(create_truncation_error)?;
                *remaining = rest;
                Ok(*bytes)
            }
            Input::Reader(reader, _) => {
                let mut bytes = [0; N];
                reader.read_exact(&mut bytes).map_err(Error::custom)?;
                Ok(bytes)
            }
        }
    }

    #[inline(never)]
    fn read_bytes(&mut self, length: u32) -> Result<Content<'de, '_, [u8]>, Error> {
        match &mut self.input {
            Input::Slice(remaining) => remaining.split_off(..length as usize).map(Content::Borrowed),
            Input::Reader(reader, buffer) => {
                buffer.clear();
                // The buffer grows as input arrives, so a corrupt `length` allocates nothing.
                let byte_count = reader.take(length.into()).read_to_end(buffer).map_err(Error::custom)?;
                (byte_count == length as usize).then_some(Content::Buffered(&buffer[..]))
            }
        }
        .ok_or_else(create_truncation_error)
    }

    #[inline(never)]
    fn read_text(&mut self, length: u32) -> Result<Content<'de, '_, str>, Error> {
        match self.read_bytes(length)? {
            Content::Borrowed(bytes) => str::from_utf8(bytes).map(Content::Borrowed),
            Content::Buffered(bytes) => str::from_utf8(bytes).map(Content::Buffered),
        }
        .map_err(Error::custom)
    }

    /// Reads a big-endian length of 1, 2 or 4 bytes, for a `width_exponent` of 0, 1 or 2.
    fn read_length(&mut self, width_exponent: u8) -> Result<u32, Error> {
        Ok(match width_exponent {
            0 => u8::from_be_bytes(self.read_array()?).into(),
            1 => u16::from_be_bytes(self.read_array()?).into(),
            _ => u32::from_be_bytes(self.read_array()?),
        })
    }

    #[inline(never)]
    fn read_token(&mut self) -> Result<Token, Error> {
        if let Some(token) = self.pending_token.take() {
            return Ok(token);
        }
        let [marker] = self.read_array()?;
        Ok(match marker {
            0x00..=0x7f => Token::Unsigned(marker.into()),
            0x80..=0x8f => Token::Map((marker - 0x80).into()),
            0x90..=0x9f => Token::Array((marker - 0x90).into()),
            0xa0..=0xbf => Token::String((marker - 0xa0).into()),
            0xc0 => Token::Nil,
            0xc2 | 0xc3 => Token::Bool(marker == 0xc3),
            0xc4..=0xc6 => Token::Binary(self.read_length(marker - 0xc4)?),
            0xca => Token::Float(f32::from_be_bytes(self.read_array()?).into()),
            0xcb => Token::Float(f64::from_be_bytes(self.read_array()?)),
            0xcc..=0xce => Token::Unsigned(self.read_length(marker - 0xcc)?.into()),
            0xcf => Token::Unsigned(u64::from_be_bytes(self.read_array()?)),
            0xd0 => Token::Signed(i8::from_be_bytes(self.read_array()?).into()),
            0xd1 => Token::Signed(i16::from_be_bytes(self.read_array()?).into()),
            0xd2 => Token::Signed(i32::from_be_bytes(self.read_array()?).into()),
            0xd3 => Token::Signed(i64::from_be_bytes(self.read_array()?)),
            0xd9..=0xdb => Token::String(self.read_length(marker - 0xd9)?),
            0xdc | 0xdd => Token::Array(self.read_length(marker - 0xdb)?),
            0xde | 0xdf => Token::Map(self.read_length(marker - 0xdd)?),
            0xe0..=0xff => Token::Signed(marker.cast_signed().into()),
            0xc1 | 0xc7..=0xc9 | 0xd4..=0xd8 => {
                return Err(Error::custom(format_args!("marker {marker:#x} is reserved or an extension type")));
            }
        })
    }

    #[inline(never)]
    fn peek_token(&mut self) -> Result<Token, Error> {
        let token = self.read_token()?;
        Ok(*self.pending_token.insert(token))
    }

    fn skip_value(&mut self) -> Result<(), Error> {
        let mut remaining_count = 1u64;
        while remaining_count > 0 {
            remaining_count -= 1;
            match self.read_token()? {
                Token::String(length) | Token::Binary(length) => _ = self.read_bytes(length)?,
                Token::Array(length) => remaining_count = remaining_count.saturating_add(length.into()),
                Token::Map(length) => remaining_count = remaining_count.saturating_add(2 * u64::from(length)),
                _ => {}
            }
        }
        Ok(())
    }

    /// Reads a 128-bit integer, which is stored as 16 big-endian bytes. It may also be any narrower integer.
    fn read_wide_integer(&mut self, is_signed: bool, expected: &dyn Expected) -> Result<[u8; 16], Error> {
        match self.read_token()? {
            Token::Binary(16) => self.read_array(),
            Token::Unsigned(value) => Ok(u128::from(value).to_be_bytes()),
            Token::Signed(value) if is_signed || value >= 0 => Ok(i128::from(value).to_be_bytes()),
            token => Err(token.to_type_error(expected)),
        }
    }

    /// Reads the header of a container of the given `kind`.
    #[inline(never)]
    fn begin_container(&mut self, kind: ContainerKind, expected: &dyn Expected) -> Result<Container<'_, 'de>, Error> {
        let (length, layout) = match (kind, self.read_token()?) {
            (ContainerKind::Sequence, Token::Array(length))
            | (ContainerKind::Map | ContainerKind::Struct, Token::Map(length)) => (length, Layout::Values),
            (ContainerKind::Sequence, Token::Binary(length)) => (length, Layout::Bytes),
            (ContainerKind::Struct, Token::Array(length)) => (length, Layout::UnnamedFields),
            (_, token) => return Err(token.to_type_error(expected)),
        };
        if self.depth == MAX_DEPTH {
            return Err(Error::custom(format_args!("values are nested more than {MAX_DEPTH} deep")));
        }
        self.depth += 1;
        Ok(Container { parser: self, layout, length, next_index: 0 })
    }

    fn deserialize_number<V: Visitor<'de>>(&mut self, visitor: V) -> Result<V::Value, Error> {
        match self.read_token()? {
            Token::Unsigned(value) => visitor.visit_u64(value),
            Token::Signed(value) => visitor.visit_i64(value),
            Token::Float(value) => visitor.visit_f64(value),
            token => Err(token.to_type_error(&visitor)),
        }
    }

    fn deserialize_entries<V: Visitor<'de>>(&mut self, kind: ContainerKind, visitor: V) -> Result<V::Value, Error> {
        let mut container = self.begin_container(kind, &visitor)?;
        let value = visitor.visit_map(&mut container)?;
        container.finish()?;
        Ok(value)
    }
}

/// Implements each of the `Deserializer` methods, which take the given parameters and a visitor, by calling `$target`.
macro_rules! forward_methods {
    ($target:ident: $($method:ident($($parameter:ty),*)),+) => {$(
        fn $method<V: Visitor<'de>>(self, $(_: $parameter,)* visitor: V) -> Result<V::Value, Error> {
            self.$target(visitor)
        }
    )+};
}

impl<'de> Deserializer<'de> for &mut Parser<'de> {
    type Error = Error;

    forward_methods!(deserialize_number:
        deserialize_u8(), deserialize_u16(), deserialize_u32(), deserialize_u64(), deserialize_f32(),
        deserialize_i8(), deserialize_i16(), deserialize_i32(), deserialize_i64(), deserialize_f64());
    forward_methods!(deserialize_str: deserialize_string(), deserialize_char());
    forward_methods!(deserialize_bytes: deserialize_byte_buf());
    forward_methods!(deserialize_unit: deserialize_unit_struct(&'static str));
    forward_methods!(deserialize_seq: deserialize_tuple(usize), deserialize_tuple_struct(&'static str, usize));

    fn is_human_readable(&self) -> bool {
        false
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.peek_token()? {
            Token::Nil => self.deserialize_unit(visitor),
            Token::Bool(_) => self.deserialize_bool(visitor),
            Token::Unsigned(_) | Token::Signed(_) | Token::Float(_) => self.deserialize_number(visitor),
            Token::String(_) => self.deserialize_str(visitor),
            Token::Binary(_) => self.deserialize_bytes(visitor),
            Token::Array(_) => self.deserialize_seq(visitor),
            Token::Map(_) => self.deserialize_map(visitor),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.skip_value()?;
        visitor.visit_unit()
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.read_token()? {
            Token::Bool(value) => visitor.visit_bool(value),
            token => Err(token.to_type_error(&visitor)),
        }
    }

    fn deserialize_i128<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let bytes = self.read_wide_integer(true, &visitor)?;
        visitor.visit_i128(i128::from_be_bytes(bytes))
    }

    fn deserialize_u128<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let bytes = self.read_wide_integer(false, &visitor)?;
        visitor.visit_u128(u128::from_be_bytes(bytes))
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.read_token()? {
            Token::String(length) => match self.read_text(length)? {
                Content::Borrowed(text) => visitor.visit_borrowed_str(text),
                Content::Buffered(text) => visitor.visit_str(text),
            },
            token => Err(token.to_type_error(&visitor)),
        }
    }

    fn deserialize_identifier<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.read_token()? {
            Token::String(length) => {
                let (Content::Borrowed(name) | Content::Buffered(name)) = self.read_text(length)?;
                visitor.visit_str(name)
            }
            Token::Unsigned(index) => visitor.visit_u64(index),
            token => Err(token.to_type_error(&visitor)),
        }
    }

    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.read_token()? {
            Token::String(length) | Token::Binary(length) => match self.read_bytes(length)? {
                Content::Borrowed(bytes) => visitor.visit_borrowed_bytes(bytes),
                Content::Buffered(bytes) => visitor.visit_bytes(bytes),
            },
            token => {
                self.pending_token = Some(token);
                self.deserialize_seq(visitor)
            }
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if let Token::Nil = self.peek_token()? {
            self.pending_token = None;
            visitor.visit_none()
        } else {
            visitor.visit_some(self)
        }
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.read_token()? {
            Token::Nil | Token::Array(0) => visitor.visit_unit(),
            token => Err(token.to_type_error(&visitor)),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &'static str, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let mut container = self.begin_container(ContainerKind::Sequence, &visitor)?;
        let value = visitor.visit_seq(&mut container)?;
        container.finish()?;
        Ok(value)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_entries(ContainerKind::Map, visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.deserialize_entries(ContainerKind::Struct, visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        // A unit variant is its name, and any other is a map from its name to its content.
        let has_content = matches!(self.peek_token()?, Token::Map(1));
        if has_content {
            self.pending_token = None;
        }
        visitor.visit_enum(Variant { parser: self, has_content })
    }
}

#[derive(Clone, Copy)]
enum ContainerKind {
    Sequence,
    Map,
    Struct,
}

/// How the elements or entries of a container are stored.
#[derive(Clone, Copy)]
enum Layout {
    Values,
    /// A binary value that is read as a sequence of integers.
    Bytes,
    /// An array that is read as a struct. The key of each field is its index.
    UnnamedFields,
}

/// The elements of a sequence, or the entries of a map or a struct.
struct Container<'p, 'de> {
    parser: &'p mut Parser<'de>,
    layout: Layout,
    length: u32,
    next_index: u32,
}

impl Container<'_, '_> {
    /// Prepares the parser for the next element or key. Returns false at the end of the container.
    #[inline(never)]
    fn advance(&mut self) -> Result<bool, Error> {
        if self.next_index == self.length {
            return Ok(false);
        }
        self.parser.pending_token = match self.layout {
            Layout::Values => None,
            Layout::Bytes => Some(Token::Unsigned(u8::from_be_bytes(self.parser.read_array()?).into())),
            Layout::UnnamedFields => Some(Token::Unsigned(self.next_index.into())),
        };
        self.next_index += 1;
        Ok(true)
    }

    /// Fails if the visitor has left an element unread.
    #[inline(never)]
    fn finish(self) -> Result<(), Error> {
        self.parser.depth -= 1;
        let Self { length, next_index, .. } = self;
        if next_index < length {
            return Err(Error::custom(format_args!("a sequence has {length} elements instead of {next_index}")));
        }
        Ok(())
    }

    fn count_remaining(&self) -> usize {
        (self.length - self.next_index) as usize
    }
}

impl<'de> de::SeqAccess<'de> for Container<'_, 'de> {
    type Error = Error;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>, Error> {
        if self.advance()? { seed.deserialize(&mut *self.parser).map(Some) } else { Ok(None) }
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.count_remaining())
    }
}

impl<'de> de::MapAccess<'de> for Container<'_, 'de> {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, Error> {
        de::SeqAccess::next_element_seed(self, seed)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Error> {
        seed.deserialize(&mut *self.parser)
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.count_remaining())
    }
}

/// An enum variant whose name is the parser's next token.
struct Variant<'p, 'de> {
    parser: &'p mut Parser<'de>,
    has_content: bool,
}

impl<'p, 'de> Variant<'p, 'de> {
    /// Returns the parser, whose next value is the variant's content.
    fn expect_content(self) -> Result<&'p mut Parser<'de>, Error> {
        if self.has_content {
            Ok(self.parser)
        } else {
            Err(Error::invalid_type(Unexpected::UnitVariant, &"a variant with content"))
        }
    }
}

impl<'de> de::EnumAccess<'de> for Variant<'_, 'de> {
    type Error = Error;
    type Variant = Self;

    fn variant_seed<V: DeserializeSeed<'de>>(self, seed: V) -> Result<(V::Value, Self), Error> {
        Ok((seed.deserialize(&mut *self.parser)?, self))
    }
}

impl<'de> de::VariantAccess<'de> for Variant<'_, 'de> {
    type Error = Error;

    fn unit_variant(self) -> Result<(), Error> {
        if self.has_content { <()>::deserialize(self.parser) } else { Ok(()) }
    }

    fn newtype_variant_seed<T: DeserializeSeed<'de>>(self, seed: T) -> Result<T::Value, Error> {
        seed.deserialize(self.expect_content()?)
    }

    fn tuple_variant<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, Error> {
        self.expect_content()?.deserialize_seq(visitor)
    }

    fn struct_variant<V: Visitor<'de>>(self, _: &'static [&'static str], visitor: V) -> Result<V::Value, Error> {
        self.expect_content()?.deserialize_entries(ContainerKind::Struct, visitor)
    }
}

#[cfg(test)]
mod tests;
