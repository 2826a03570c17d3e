//! Reads a column of strings from its pages, and keeps its dictionary.
//!
//! The library's reader gives each value a counted reference to its page. It is used only for pages in other encodings.

use std::sync::Arc;
use std::vec;

use bytes::{Buf, Bytes};
use parquet::basic::Encoding;
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::ByteArrayType;
use parquet::errors::{ParquetError, Result};
use parquet::schema::types::ColumnDescPtr;

use super::hybrid_rle::HybridRleDecoder;
use super::string_table::{StringTable, StringTableBuilder};

/// The values of a batch that are not null.
pub(super) struct StringValues {
    dictionary: Arc<StringTable>,
    /// The values from pages that do not use the dictionary.
    plain_strings: StringTable,
    /// By value, an index into `dictionary`, followed by `plain_strings`.
    string_indexes: Vec<u32>,
}

impl StringValues {
    /// Returns the value at `index`. `None` if `index` is out of range, and `Some(None)` if the value is not UTF-8.
    #[inline(always)]
    pub(super) fn get_value(&self, index: usize) -> Option<Option<&str>> {
        let string_index = *self.string_indexes.get(index)? as usize;
        let plain_index = string_index.wrapping_sub(self.dictionary.len());
        self.dictionary.get_string(string_index).or_else(|| self.plain_strings.get_string(plain_index))
    }
}

/// A cursor in the chunk of a column that is not repeated.
pub(super) struct StringColumnReader {
    pages: Box<dyn PageReader>,
    column: ColumnDescPtr,
    /// `None` until the chunk's dictionary page has been read.
    dictionary_page: Option<Page>,
    dictionary: Arc<StringTable>,
    /// The current data page, with its number of unread rows. `None` before the first one.
    data_page: Option<(PageDecoder, usize)>,
}

/// The unread part of a data page. `levels` is `None` for a column without nulls.
enum PageDecoder {
    Plain { levels: Option<HybridRleDecoder>, strings: Bytes },
    Dictionary { levels: Option<HybridRleDecoder>, indexes: HybridRleDecoder },
    Library(Box<ColumnReaderImpl<ByteArrayType>>),
}

impl StringColumnReader {
    /// Creates a cursor at the first of `pages`.
    pub(super) fn new(column: ColumnDescPtr, pages: Box<dyn PageReader>) -> Self {
        let dictionary = Arc::new(StringTableBuilder::default().finish());
        Self { pages, column, dictionary_page: None, dictionary, data_page: None }
    }

    /// Reads at most `max_rows` rows, and appends their `definition_levels`. Returns their number and their values.
    pub(super) fn read_rows(
        &mut self,
        max_rows: usize,
        definition_levels: &mut Vec<i16>,
    ) -> Result<(usize, StringValues)> {
        let mut plain_strings = StringTableBuilder::default();
        let mut string_indexes = Vec::with_capacity(max_rows);
        let mut row_count = 0;
        while row_count < max_rows {
            let Some((decoder, unread_rows @ 1..)) = &mut self.data_page else {
                let Some(page) = self.pages.get_next_page()? else { break };
                self.open_page(page).ok_or_else(|| create_page_error(&self.column))?;
                continue;
            };
            let page_rows = (max_rows - row_count).min(*unread_rows);
            let mut output = PageOutput {
                non_null_level: self.column.max_def_level(),
                dictionary_len: self.dictionary.len(),
                definition_levels,
                plain_strings: &mut plain_strings,
                string_indexes: &mut string_indexes,
            };
            output.read_rows(decoder, page_rows).ok_or_else(|| create_page_error(&self.column))?;
            *unread_rows -= page_rows;
            row_count += page_rows;
        }
        let dictionary = self.dictionary.clone();
        Ok((row_count, StringValues { dictionary, plain_strings: plain_strings.finish(), string_indexes }))
    }

    /// Makes `page` the dictionary or the current data page. `None` if it is invalid.
    fn open_page(&mut self, page: Page) -> Option<()> {
        let row_count = page.num_values() as usize;
        if !page.is_dictionary_page() {
            self.data_page = Some((self.create_decoder(page)?, row_count));
            return Some(());
        }
        // A dictionary precedes the data pages.
        let is_first_page = self.dictionary_page.is_none() && self.data_page.is_none();
        if !is_first_page || !matches!(page.encoding(), Encoding::PLAIN | Encoding::PLAIN_DICTIONARY) {
            return None;
        }
        let mut strings = StringTableBuilder::default();
        strings.push_plain_strings(page.buffer(), row_count)?;
        self.dictionary = Arc::new(strings.finish());
        self.dictionary_page = Some(page);
        Some(())
    }

    fn create_decoder(&self, page: Page) -> Option<PageDecoder> {
        let level_bit_width = self.column.max_def_level().cast_unsigned().bit_width() as usize;
        let mut values = page.buffer().clone();
        let level_range = match page {
            Page::DataPageV2 { rep_levels_byte_len: start, def_levels_byte_len: length, .. } => {
                start as usize..start as usize + length as usize
            }
            _ if level_bit_width == 0 => 0..0,
            Page::DataPage { def_level_encoding: Encoding::RLE, .. } => 0..values.try_get_u32_le().ok()? as usize,
            _ => return Some(self.create_library_decoder(page)),
        };
        let levels = values.slice_ref(values.get(level_range.clone())?);
        let levels = HybridRleDecoder::new(levels, level_bit_width).filter(|_| level_bit_width > 0);
        values.advance(level_range.end);
        Some(match page.encoding() {
            Encoding::PLAIN => PageDecoder::Plain { levels, strings: values },
            Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY => {
                // A page of only nulls may lack the bit width.
                let bit_width = values.try_get_u8().unwrap_or(0);
                PageDecoder::Dictionary { levels, indexes: HybridRleDecoder::new(values, bit_width.into())? }
            }
            _ => self.create_library_decoder(page),
        })
    }

    fn create_library_decoder(&self, page: Page) -> PageDecoder {
        let pages: Vec<Page> = self.dictionary_page.iter().cloned().chain([page]).collect();
        PageDecoder::Library(ColumnReaderImpl::new(self.column.clone(), Box::new(PageList(pages.into_iter()))).into())
    }
}

fn create_page_error(column: &ColumnDescPtr) -> ParquetError {
    ParquetError::General(format!("a page of column {} is damaged", column.path()))
}

/// The buffers of a batch, to which the rows of each page are appended.
struct PageOutput<'b> {
    non_null_level: i16,
    dictionary_len: usize,
    definition_levels: &'b mut Vec<i16>,
    plain_strings: &'b mut StringTableBuilder,
    string_indexes: &'b mut Vec<u32>,
}

impl PageOutput<'_> {
    /// Appends the next `row_count` rows of `decoder`. `None` if the page is invalid.
    fn read_rows(&mut self, decoder: &mut PageDecoder, row_count: usize) -> Option<()> {
        let first_plain_index = self.dictionary_len + self.plain_strings.len();
        match decoder {
            PageDecoder::Plain { levels, strings } => {
                let value_count = self.read_levels(levels, row_count)?;
                strings.advance(self.plain_strings.push_plain_strings(strings, value_count)?);
            }
            PageDecoder::Dictionary { levels, indexes } => {
                let value_count = self.read_levels(levels, row_count)?;
                let start = self.string_indexes.len();
                indexes.read_values(value_count, self.string_indexes, |index| index)?;
                let max_index = self.string_indexes[start..].iter().copied().reduce(u32::max);
                if max_index.is_some_and(|index| index as usize >= self.dictionary_len) {
                    return None;
                }
            }
            PageDecoder::Library(reader) => {
                let mut values = Vec::new();
                let counts = reader.read_records(row_count, Some(self.definition_levels), None, &mut values);
                counts.ok().filter(|&(read_count, ..)| read_count == row_count)?;
                values.iter().for_each(|value| self.plain_strings.push_string(value.data()));
            }
        }
        let end_plain_index = u32::try_from(self.dictionary_len + self.plain_strings.len()).ok()?;
        self.string_indexes.extend(first_plain_index as u32..end_plain_index);
        Some(())
    }

    /// Appends the definition levels of `row_count` rows. Returns how many of them are not null.
    fn read_levels(&mut self, levels: &mut Option<HybridRleDecoder>, row_count: usize) -> Option<usize> {
        let Some(levels) = levels else { return Some(row_count) };
        let start = self.definition_levels.len();
        levels.read_values(row_count, self.definition_levels, |level| level as i16)?;
        Some(self.definition_levels[start..].iter().filter(|&&level| level == self.non_null_level).count())
    }
}

/// Pages in memory, for the library's reader. It neither peeks nor skips in a column that is not repeated.
struct PageList(vec::IntoIter<Page>);

impl Iterator for PageList {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Result<Page>> {
        self.0.next().map(Ok)
    }
}

impl PageReader for PageList {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        Ok(self.0.next())
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        Err(ParquetError::NYI("peeking at a page in memory".into()))
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.get_next_page().map(drop)
    }
}

#[cfg(test)]
mod tests {
    use parquet::data_type::ByteArray;
    use parquet::file::properties::{WriterProperties, WriterVersion};
    use parquet::file::reader::{FileReader, SerializedFileReader};
    use parquet::file::writer::SerializedFileWriter;
    use parquet::schema::parser::parse_message_type;

    use super::*;
    use crate::decode::test_support::choose;

    /// Writes a file of one random column, with a random encoding, page version and page size.
    fn generate_file(rng: &mut fastrand::Rng) -> Bytes {
        let (field, max_level) = choose(
            rng,
            &[("required binary a;", 0), ("optional binary a;", 1), ("optional group g { optional binary a; }", 2)],
        );
        let encodings =
            [Encoding::PLAIN, Encoding::PLAIN, Encoding::DELTA_BYTE_ARRAY, Encoding::DELTA_LENGTH_BYTE_ARRAY];
        let properties = WriterProperties::builder()
            .set_writer_version(choose(rng, &[WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0]))
            .set_encoding(choose(rng, &encodings))
            .set_dictionary_enabled(rng.u8(..4) > 0)
            .set_dictionary_page_size_limit(choose(rng, &[200, 1 << 20]))
            .set_write_batch_size(rng.usize(1..50))
            .set_data_page_row_count_limit(rng.usize(1..400));
        let null_share = choose(rng, &[0.0, 0.02, 0.5, 1.0]);
        let generate_level = |_| if rng.f64() < null_share { rng.i16(0..max_level.max(1)) } else { max_level };
        let levels: Vec<i16> = (0..600).map(generate_level).collect();
        // The halves of `é` are invalid alone, but valid when they are adjacent.
        let cycles: [&[&[u8]]; 4] = [&[b"a"], &[b"\xc3", b"", b"\xa9"], &[b"\xff", b"\xc3\xa9"], &[]];
        let cycle = choose(rng, &cycles);
        let value_count = levels.iter().filter(|&&level| level == max_level).count();
        let generate_value = |index: usize| match cycle {
            [] => ByteArray::from(rng.u16(..300).to_string().repeat(choose(rng, &[1, 1, 1, 50])).into_bytes()),
            _ => ByteArray::from(cycle[index % cycle.len()].to_vec()),
        };
        let values: Vec<ByteArray> = (0..value_count).map(generate_value).collect();

        let schema = parse_message_type(&format!("message m {{ {field} }}")).unwrap();
        let mut writer = SerializedFileWriter::new(Vec::new(), schema.into(), properties.build().into()).unwrap();
        let mut group = writer.next_row_group().unwrap();
        let mut column = group.next_column().unwrap().unwrap();
        column.typed::<ByteArrayType>().write_batch(&values, (max_level > 0).then_some(&levels), None).unwrap();
        column.close().unwrap();
        group.close().unwrap();
        writer.into_inner().unwrap().into()
    }

    #[test]
    fn string_reader_agrees_with_the_library() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let file = SerializedFileReader::new(generate_file(&mut rng)).unwrap();
            let column = file.metadata().file_metadata().schema_descr().column(0);
            let open_pages = || file.get_row_group(0).unwrap().get_column_page_reader(0).unwrap();
            let mut reader = StringColumnReader::new(column.clone(), open_pages());
            let mut library_reader = ColumnReaderImpl::<ByteArrayType>::new(column, open_pages());
            loop {
                let max_rows = rng.usize(1..300);
                let (mut levels, mut expected_levels, mut expected) = (Vec::new(), Vec::new(), Vec::new());
                let (row_count, values) = reader.read_rows(max_rows, &mut levels).unwrap();
                let counts = library_reader.read_records(max_rows, Some(&mut expected_levels), None, &mut expected);
                assert_eq!((row_count, levels), (counts.unwrap().0, expected_levels));
                assert_eq!(
                    Vec::from_iter((0..).map_while(|index| values.get_value(index))),
                    Vec::from_iter(expected.iter().map(|value| str::from_utf8(value.data()).ok()))
                );
                if row_count < max_rows {
                    break;
                }
            }
        }
    }

    #[test]
    fn a_damaged_page_is_an_error_and_no_panic() {
        let schema = parse_message_type("message m { optional binary a; }").unwrap();
        let column = parquet::schema::types::SchemaDescriptor::new(schema.into()).column(0);
        let mut rng = fastrand::Rng::with_seed(2);
        let mut error_count = 0;
        for _ in 0..3000 {
            // Two bytes of levels for 8 values, then a bit width of 1 and one packed group.
            let mut bytes = vec![2, 0, 0, 0, 16, 1, 1, 3, 0b0101_0101];
            bytes[rng.usize(..9)] = rng.u8(..) >> rng.u8(..8);
            bytes.truncate(rng.usize(..30));
            let buf = Bytes::from_static(b"\x01\0\0\0a\0\0\0\0");
            let dictionary = Page::DictionaryPage { buf, num_values: 2, encoding: Encoding::PLAIN, is_sorted: false };
            let data = Page::DataPage {
                buf: bytes.into(),
                num_values: 8,
                encoding: choose(&mut rng, &[Encoding::RLE_DICTIONARY, Encoding::PLAIN]),
                def_level_encoding: Encoding::RLE,
                rep_level_encoding: Encoding::RLE,
                statistics: None,
            };
            let pages = Box::new(PageList(vec![dictionary, data].into_iter()));
            match StringColumnReader::new(column.clone(), pages).read_rows(8, &mut Vec::new()) {
                Ok((_, values)) => (0..8).for_each(|index| _ = values.get_value(index)),
                Err(_) => error_count += 1,
            }
        }
        assert!((1..3000).contains(&error_count), "{error_count}");
    }
}
