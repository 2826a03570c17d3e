use std::collections::BTreeMap;
use std::fmt::Debug;

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use serde::Serialize;
use serde::de::IgnoredAny;
use serde_bytes::ByteBuf;
use serde_json::{Value, json};

use super::*;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Shape {
    Unit,
    Newtype(Option<i64>),
    Tuple(u8, bool),
    Struct { symbol: char },
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Marker;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Wrapper(u64);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Record {
    wide_integers: (i128, u128),
    floats: [f64; 2],
    narrow_float: f32,
    bytes: ByteBuf,
    shapes: BTreeMap<String, Shape>,
    wrappers: Vec<Wrapper>,
    units: (Marker, ()),
}

fn generate_record() -> impl Strategy<Value = Record> {
    // The shifts produce every width of integer.
    let signed = (any::<i64>(), 0..64).prop_map(|(value, shift)| value >> shift);
    let wrapper = (any::<u64>(), 0..64).prop_map(|(value, shift)| Wrapper(value >> shift));
    let shape = prop_oneof![
        Just(Shape::Unit),
        proptest::option::of(signed).prop_map(Shape::Newtype),
        any::<(u8, bool)>().prop_map(|(number, flag)| Shape::Tuple(number, flag)),
        any::<char>().prop_map(|symbol| Shape::Struct { symbol }),
    ];
    (
        any::<((i128, u128), [f64; 2], f32)>(),
        vec(any::<u8>(), 0..300),
        btree_map(".{0,40}", shape, 0..20),
        vec(wrapper, 0..20),
    )
        .prop_map(|((wide_integers, floats, narrow_float), bytes, shapes, wrappers)| Record {
            wide_integers,
            floats,
            narrow_float,
            bytes: bytes.into(),
            shapes,
            wrappers,
            units: (Marker, ()),
        })
}

/// Decodes `bytes` from a slice and from a reader, and checks that both succeed with one value or both fail.
fn decode_bytes<T: DeserializeOwned + PartialEq + Debug>(bytes: &[u8]) -> Result<T, DecodeError> {
    let result = from_slice(bytes);
    assert_eq!(result.as_ref().ok(), from_reader::<T>(&mut &*bytes).as_ref().ok());
    result
}

fn convert_value<T: DeserializeOwned + PartialEq + Debug>(value: &impl Serialize) -> Result<T, DecodeError> {
    decode_bytes(&rmp_serde::to_vec_named(value).unwrap())
}

proptest! {
    #[test]
    fn records_round_trip_with_named_and_unnamed_fields(record in generate_record()) {
        prop_assert_eq!(&convert_value::<Record>(&record)?, &record);
        prop_assert_eq!(&decode_bytes::<Record>(&rmp_serde::to_vec(&record)?)?, &record);
    }

    #[test]
    fn an_ignored_value_is_skipped_exactly(record in generate_record()) {
        prop_assert_eq!(convert_value::<(IgnoredAny, u8)>(&(record, 7))?.1, 7);
    }

    #[test]
    fn truncated_input_is_an_error(record in generate_record(), index: prop::sample::Index) {
        let bytes = rmp_serde::to_vec_named(&record)?;
        let prefix = &bytes[..index.index(bytes.len())];
        prop_assert!(decode_bytes::<Record>(prefix).is_err());
        prop_assert!(decode_bytes::<IgnoredAny>(prefix).is_err());
    }

    #[test]
    fn arbitrary_input_is_read_as_rmp_serde_reads_it(bytes in vec(any::<u8>(), 0..24)) {
        prop_assert_eq!(decode_bytes::<Value>(&bytes).ok(), rmp_serde::from_slice::<Value>(&bytes).ok());
    }
}

#[test]
fn lengths_of_every_width_are_read() {
    for length in [15, 16, 31, 32, 255, 256, 65_535, 65_536] {
        let entries: BTreeMap<usize, bool> = (0..length).map(|key| (key, true)).collect();
        let value = ("x".repeat(length), ByteBuf::from(vec![1; length]), vec![-1i8; length], entries);
        assert_eq!(convert_value(&value), Ok(value));
    }
}

#[test]
fn binary_values_and_integer_arrays_are_interchangeable() {
    let bytes = vec![0, 200, 255];
    assert_eq!(convert_value(&(ByteBuf::from(bytes.clone()), 7)), Ok((bytes.clone(), 7)));
    assert_eq!(convert_value(&bytes), Ok(ByteBuf::from(bytes)));
}

#[test]
fn a_narrow_integer_is_read_as_a_wide_one() {
    assert_eq!(convert_value(&(-5, u64::MAX)), Ok((-5i128, u128::from(u64::MAX))));
    assert!(convert_value::<u128>(&-5).is_err());
}

#[test]
fn strings_and_bytes_are_borrowed_from_a_slice() {
    let bytes = rmp_serde::to_vec(&("text", ByteBuf::from([1, 2]))).unwrap();
    assert_eq!(from_slice(&bytes), Ok(("text", &[1u8, 2][..])));
}

#[test]
fn a_mismatch_names_its_cause() {
    let format_error = |value: Value| convert_value::<Shape>(&value).unwrap_err().to_string();
    assert!(format_error(json!("Circle")).starts_with("unknown variant `Circle`"));
    assert_eq!(format_error(json!("Tuple")), "invalid type: unit variant, expected a variant with content");
    assert_eq!(format_error(json!({"Tuple": [256, true]})), "invalid value: integer `256`, expected u8");
    assert_eq!(format_error(json!({"Tuple": [1, true, 2]})), "a sequence has 3 elements instead of 2");
    assert_eq!(format_error(json!({"Struct": {}})), "missing field `symbol`");
    assert_eq!(format_error(json!({"Newtype": "1"})), "invalid type: string, expected i64");
}

#[test]
fn nesting_beyond_the_limit_is_an_error() {
    let build_nested_arrays = |depth: u32| [vec![0x91; depth as usize], vec![0xc0]].concat();
    assert!(decode_bytes::<Value>(&build_nested_arrays(MAX_DEPTH)).is_ok());
    assert!(decode_bytes::<Value>(&build_nested_arrays(MAX_DEPTH + 1)).is_err());
}
