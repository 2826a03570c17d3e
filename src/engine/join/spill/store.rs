//! The interface to the disk for state that does not fit in memory.

use std::io;
use std::sync::Arc;

/// An immutable sequence of pages.
pub trait SpillFile: Send + Sync {
    /// Identifies the file in a snapshot.
    fn id(&self) -> u64;

    /// Panics if the page cannot be read, since the join would give wrong counts without it.
    fn read_page(&self, page: u32) -> Vec<u8>;
}

/// Appends a page, and returns its number.
pub(crate) type PageWriter<'a> = dyn FnMut(&[u8]) -> io::Result<u32> + 'a;

/// Creates and opens spill files.
pub trait SpillStore: Send + Sync {
    /// Creates a durable file of the pages that `write_pages` appends.
    fn write_file(
        &self,
        write_pages: &mut dyn FnMut(&mut PageWriter) -> io::Result<()>,
    ) -> io::Result<Arc<dyn SpillFile>>;

    fn open_file(&self, id: u64) -> io::Result<Arc<dyn SpillFile>>;
}

/// Keeps its files in memory, for unit tests.
#[cfg(test)]
pub(crate) struct MemorySpillStore;

#[cfg(test)]
impl SpillFile for Vec<Vec<u8>> {
    fn id(&self) -> u64 {
        0
    }

    fn read_page(&self, page: u32) -> Vec<u8> {
        self[page as usize].clone()
    }
}

#[cfg(test)]
impl SpillStore for MemorySpillStore {
    fn write_file(
        &self,
        write_pages: &mut dyn FnMut(&mut PageWriter) -> io::Result<()>,
    ) -> io::Result<Arc<dyn SpillFile>> {
        let mut pages: Vec<Vec<u8>> = Vec::new();
        write_pages(&mut |page| {
            pages.push(page.to_vec());
            Ok(pages.len() as u32 - 1)
        })?;
        Ok(Arc::new(pages))
    }

    fn open_file(&self, _: u64) -> io::Result<Arc<dyn SpillFile>> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
