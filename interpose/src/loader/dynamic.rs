//! A library's dynamic section: its name, what it needs, and its symbols with their versions.

use core::ffi::CStr;
use core::iter::{from_fn, successors};

use bytemuck::{Pod, Zeroable};
use gpualloc_account::map::hash_all;

use super::Library;
use crate::foreign::Reader;

const NEEDED: usize = 1;
const PLTRELSZ: usize = 2;
const HASH: usize = 4;
const STRTAB: usize = 5;
const SYMTAB: usize = 6;
const RELA: usize = 7;
const RELASZ: usize = 8;
const SONAME: usize = 14;
const JMPREL: usize = 23;
const GNU_HASH: usize = 0x6fff_fef5;
const VERSYM: usize = 0x6fff_fff0;
const VERDEF: usize = 0x6fff_fffc;
const VERNEED: usize = 0x6fff_fffe;
const TAGS: [usize; 12] =
    [PLTRELSZ, HASH, STRTAB, SYMTAB, RELA, RELASZ, SONAME, JMPREL, GNU_HASH, VERSYM, VERDEF, VERNEED];

const UNDEFINED: u16 = 0;
const INDIRECT_FUNCTION: u8 = 10;
/// Ends a list that has been unloaded and overwritten.
const LONGEST_LIST: usize = 1 << 12;

/// `Elf64_Sym`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Symbol {
    name: u32,
    info: u8,
    _other: u8,
    section: u16,
    value: usize,
    _size: usize,
}

pub struct Definition {
    pub address: usize,
    /// A hash of the version's name.
    pub version: Option<u64>,
}

/// Where a library's tables are.
#[derive(Clone, Copy)]
pub struct Tables {
    library: Library,
    /// In the order of [`TAGS`].
    values: [Option<usize>; TAGS.len()],
}

impl Library {
    pub fn tables(&self) -> Tables {
        let mut values = [None; TAGS.len()];
        for (tag, value) in self.entries() {
            if let Some((_, slot)) = TAGS.iter().zip(&mut values).find(|(known, _)| **known == tag) {
                *slot = Some(value);
            }
        }
        Tables { library: *self, values }
    }

    pub fn address_of(&self, name: &str) -> Option<usize> {
        self.tables().definition(name).map(|definition| definition.address)
    }

    fn entries(&self) -> impl Iterator<Item = (usize, usize)> + use<> {
        let mut words = self.reader.items(self.dynamic);
        from_fn(move || Some((words.next().filter(|&tag| tag != 0)?, words.next()?))).take(LONGEST_LIST)
    }
}

impl Tables {
    pub fn soname(&self) -> Option<impl Iterator<Item = u8> + use<>> {
        self.string(self.value(SONAME)?)
    }

    /// Hashes of the names of the libraries that it needs.
    pub fn needed(self) -> impl Iterator<Item = u64> {
        let offsets = self.library.entries().filter(|&(tag, _)| tag == NEEDED);
        offsets.filter_map(move |(_, offset)| self.string(offset).map(hash_all))
    }

    pub fn definition(&self, name: &str) -> Option<Definition> {
        let usable = |symbol: &Symbol| symbol.section != UNDEFINED && symbol.info & 0xf != INDIRECT_FUNCTION;
        let defines = |index| Some((index, self.symbol_named(index, name).filter(usable)?));
        let (index, symbol) = match self.table(GNU_HASH) {
            Some(table) => gnu_candidates(table, name)?.find_map(defines)?,
            None => sysv_candidates(self.table(HASH)?, name)?.find_map(defines)?,
        };
        let version = || {
            let number = self.version_number(index)?;
            let record = self.table(VERDEF)?.list(16).find(|record| record.at::<u16>(4) == Some(number))?;
            self.string(record.skip(record.word(3)?).word(0)?).map(hash_all)
        };
        Some(Definition { address: self.library.base.wrapping_add(symbol.value), version: version() })
    }

    /// A hash of the version that this library's own reference to `name` asks for.
    pub fn wanted_version(&self, name: &str) -> Option<u64> {
        // In both tables the second word counts symbols, and all the undefined ones are among them.
        let count = self.table(GNU_HASH).or_else(|| self.table(HASH))?.word(1)?;
        let number = self.version_number((1..count).find(|&index| self.symbol_named(index, name).is_some())?)?;
        let files = self.table(VERNEED)?.list(12);
        let mut versions = files.filter_map(|file| Some(file.skip(file.word(2)?))).flat_map(|first| first.list(12));
        self.string(versions.find(|version| version.at::<u16>(6) == Some(number))?.word(2)?).map(hash_all)
    }

    /// The words in which the loader puts the addresses of symbols, each with the symbol's name.
    ///
    /// # Safety
    /// The library must stay loaded while the names are in use.
    pub unsafe fn import_slots(self) -> impl Iterator<Item = (usize, &'static [u8])> {
        let relocations = [(JMPREL, PLTRELSZ), (RELA, RELASZ)].into_iter().filter_map(move |(start, bytes)| {
            let table = self.table(start)?;
            Some((0..self.value(bytes)?).step_by(24).filter_map(move |offset| table.at::<[usize; 3]>(offset)))
        });
        relocations.flatten().filter_map(move |[offset, info, _addend]| {
            let symbol = self.symbol(Some(info >> 32).filter(|&index| index != 0)?)?;
            // SAFETY: the caller's promise.
            let name = unsafe { CStr::from_ptr(self.table(STRTAB)?.skip(symbol.name as usize).start as *const _) };
            Some((self.library.base.wrapping_add(offset), name.to_bytes()))
        })
    }

    /// An address in the library's first pages.
    pub(super) fn first_table(&self) -> Option<usize> {
        self.table(GNU_HASH).or_else(|| self.table(HASH)).map(|table| table.start)
    }

    fn version_number(&self, index: usize) -> Option<u16> {
        Some(self.table(VERSYM)?.at::<u16>(index * 2)? & 0x7fff).filter(|&number| number > 1)
    }

    fn symbol(&self, index: usize) -> Option<Symbol> {
        self.table(SYMTAB)?.at(index * size_of::<Symbol>())
    }

    fn symbol_named(&self, index: usize, name: &str) -> Option<Symbol> {
        self.symbol(index).filter(|symbol| self.string(symbol.name as usize).is_some_and(|own| own.eq(name.bytes())))
    }

    fn string(&self, offset: usize) -> Option<impl Iterator<Item = u8> + use<>> {
        Some(self.library.reader.string(self.table(STRTAB)?.skip(offset).start))
    }

    fn table(&self, tag: usize) -> Option<Table> {
        let (address, Library { base, dynamic, reader, .. }) = (self.value(tag)?, self.library);
        // The loader has added the base to some of these addresses and not to others. One without it need not be
        // small, since gVisor's vDSO is linked at the top of memory. The right one is near the library's own entries.
        let start = core::cmp::min_by_key(address, address.wrapping_add(base), |start| start.abs_diff(dynamic));
        Some(Table { start, reader })
    }

    fn value(&self, tag: usize) -> Option<usize> {
        *self.values.get(TAGS.iter().position(|&known| known == tag)?)?
    }
}

#[derive(Clone, Copy)]
struct Table {
    start: usize,
    reader: Reader,
}

impl Table {
    fn at<T: Pod>(self, offset: usize) -> Option<T> {
        self.reader.read(self.start.wrapping_add(offset))
    }

    fn word(self, index: usize) -> Option<usize> {
        self.at::<u32>(index * 4).map(|word| word as usize)
    }

    fn skip(self, bytes: usize) -> Self {
        Self { start: self.start.wrapping_add(bytes), ..self }
    }

    /// The records of a list, each of which has the distance to the next at `link`.
    fn list(self, link: usize) -> impl Iterator<Item = Self> {
        let next = move |record: &Self| Some(record.skip(record.at::<u32>(link).filter(|&step| step != 0)? as usize));
        successors(Some(self), next).take(LONGEST_LIST)
    }
}

fn gnu_candidates(table: Table, name: &str) -> Option<impl Iterator<Item = usize>> {
    let hash = name.bytes().fold(5381u32, |hash, byte| hash.wrapping_mul(33).wrapping_add(byte.into())) as usize;
    let [bucket_count, first_symbol, filter_words] = table.at::<[u32; 3]>(0)?.map(|word| word as usize);
    let buckets = table.skip(16 + 8 * filter_words);
    let link = move |index: usize| Some((index, buckets.word(bucket_count + index.checked_sub(first_symbol)?)?));
    let first = buckets.word(hash.checked_rem(bucket_count)?).filter(|&index| index != 0).and_then(link);
    // A link is the symbol's hash, with the lowest bit set at the end of the chain.
    let chain = successors(first, move |&(index, found)| (found & 1 == 0).then(|| link(index + 1))?);
    Some(chain.take(LONGEST_LIST).filter(move |(_, found)| found | 1 == hash | 1).map(|(index, _)| index))
}

fn sysv_candidates(table: Table, name: &str) -> Option<impl Iterator<Item = usize>> {
    let hash = name.bytes().fold(0u32, |hash, byte| {
        let hash = (hash << 4).wrapping_add(byte.into());
        (hash ^ (hash >> 24 & 0xf0)) & 0x0fff_ffff
    });
    let bucket_count = table.word(0)?;
    let first = table.word(2 + (hash as usize).checked_rem(bucket_count)?);
    let chain = successors(first, move |&index| (index != 0).then(|| table.word(2 + bucket_count + index))?);
    Some(chain.take(LONGEST_LIST).take_while(|&index| index != 0))
}
