//! A module's dynamic section: its name, what it needs, and its symbols with their versions.

use core::ffi::CStr;

use libc::{Elf64_Sym, PT_DYNAMIC};

use super::Module;

const NEEDED: u64 = 1;
const HASH: u64 = 4;
const STRTAB: u64 = 5;
const SYMTAB: u64 = 6;
const SONAME: u64 = 14;
const GNU_HASH: u64 = 0x6fff_fef5;
const VERSYM: u64 = 0x6fff_fff0;
const VERDEF: u64 = 0x6fff_fffc;
const VERNEED: u64 = 0x6fff_fffe;

const UNDEFINED: u16 = 0;
const INDIRECT_FUNCTION: u8 = 10;

/// One of the module's tables, up to the end of its segment.
#[derive(Clone, Copy)]
struct Table(&'static [u8]);

impl Table {
    fn at<T: Copy>(self, offset: usize) -> Option<T> {
        let bytes = self.0.get(offset..offset.checked_add(size_of::<T>())?)?;
        // SAFETY: it is in bounds, and this file reads only integers and structs of them.
        Some(unsafe { bytes.as_ptr().cast::<T>().read_unaligned() })
    }

    fn word(self, index: usize) -> Option<usize> {
        self.at::<u32>(index * 4).map(|word| word as usize)
    }

    fn skip(self, bytes: usize) -> Option<Self> {
        self.0.get(bytes..).map(Self)
    }

    /// The records of a list, each of which has the distance to the next at `link`.
    fn list(self, link: usize) -> impl Iterator<Item = Self> {
        let next = move |record: &Self| record.skip(record.at::<u32>(link).filter(|&step| step != 0)? as usize);
        core::iter::successors(Some(self), next)
    }
}

pub struct Definition {
    pub address: usize,
    pub version: Option<&'static [u8]>,
}

impl Module {
    pub fn soname(&self) -> Option<&'static [u8]> {
        self.string(self.entries(SONAME).next()?)
    }

    pub fn needed(&self) -> impl Iterator<Item = &'static [u8]> {
        self.entries(NEEDED).filter_map(|offset| self.string(offset))
    }

    pub fn address_of(&self, name: &str) -> Option<usize> {
        self.definition(name).map(|definition| definition.address)
    }

    pub fn definition(&self, name: &str) -> Option<Definition> {
        let defines = |&index: &usize| {
            let usable = |symbol: Elf64_Sym| symbol.st_shndx != UNDEFINED && symbol.st_info & 0xf != INDIRECT_FUNCTION;
            self.symbol_named(index, name).is_some_and(usable)
        };
        let index = match self.table(GNU_HASH) {
            Some(table) => gnu_candidates(table, name)?.find(defines)?,
            None => sysv_candidates(self.table(HASH)?, name)?.find(defines)?,
        };
        let version = || {
            let number = self.version_number(index)?;
            let record = self.table(VERDEF)?.list(16).find(|record| record.at::<u16>(4) == Some(number))?;
            self.string(record.skip(record.word(3)?)?.word(0)?)
        };
        let address = self.base.wrapping_add(self.symbol_named(index, name)?.st_value as usize);
        Some(Definition { address, version: version() })
    }

    /// The version that this module's own reference to `name` asks for.
    pub fn wanted_version(&self, name: &str) -> Option<&'static [u8]> {
        // In both tables the second word counts symbols, and all the undefined ones are among them.
        let count = self.table(GNU_HASH).or_else(|| self.table(HASH))?.word(1)?;
        let number = self.version_number((1..count).find(|&index| self.symbol_named(index, name).is_some())?)?;
        let files = self.table(VERNEED)?.list(12);
        let mut versions = files.filter_map(|file| file.skip(file.word(2)?)).flat_map(|first| first.list(12));
        self.string(versions.find(|version| version.at::<u16>(6) == Some(number))?.word(2)?)
    }

    fn version_number(&self, index: usize) -> Option<u16> {
        Some(self.table(VERSYM)?.at::<u16>(index * 2)? & 0x7fff).filter(|&number| number > 1)
    }

    fn symbol_named(&self, index: usize, name: &str) -> Option<Elf64_Sym> {
        let symbol: Elf64_Sym = self.table(SYMTAB)?.at(index * size_of::<Elf64_Sym>())?;
        (self.string(symbol.st_name as usize)? == name.as_bytes()).then_some(symbol)
    }

    fn string(&self, offset: usize) -> Option<&'static [u8]> {
        Some(CStr::from_bytes_until_nul(self.table(STRTAB)?.skip(offset)?.0).ok()?.to_bytes())
    }

    fn table(&self, tag: u64) -> Option<Table> {
        // The loader has added the base to some of these addresses and not to others.
        let address = self.entries(tag).next()?;
        self.bytes_from(if address < self.base { address + self.base } else { address }).map(Table)
    }

    fn entries(&self, tag: u64) -> impl Iterator<Item = usize> {
        let section = Table(self.segments(PT_DYNAMIC).next().unwrap_or_default());
        let entries = (0..).map_while(move |index| section.at::<[u64; 2]>(index * 16).filter(|[tag, _]| *tag != 0));
        entries.filter(move |[found, _]| *found == tag).map(|[_, value]| value as usize)
    }
}

fn gnu_candidates(table: Table, name: &str) -> Option<impl Iterator<Item = usize>> {
    let hash = name.bytes().fold(5381u32, |hash, byte| hash.wrapping_mul(33).wrapping_add(byte.into())) as usize;
    let (bucket_count, first_symbol) = (table.word(0)?, table.word(1)?);
    let buckets = table.skip(16 + 8 * table.word(2)?)?;
    let link = move |index: usize| buckets.word(bucket_count + index.checked_sub(first_symbol)?);
    let first = buckets.word(hash.checked_rem(bucket_count)?).filter(|&index| index != 0);
    let chain = core::iter::successors(first, move |&index| (link(index)? & 1 == 0).then_some(index + 1));
    Some(chain.filter(move |&index| link(index).is_some_and(|found| found | 1 == hash | 1)))
}

fn sysv_candidates(table: Table, name: &str) -> Option<impl Iterator<Item = usize>> {
    let hash = name.bytes().fold(0u32, |hash, byte| {
        let hash = (hash << 4).wrapping_add(byte.into());
        (hash ^ (hash >> 24 & 0xf0)) & 0x0fff_ffff
    });
    let bucket_count = table.word(0)?;
    let first = table.word(2 + (hash as usize).checked_rem(bucket_count)?);
    let chain = core::iter::successors(first, move |index| table.word(2 + bucket_count + index));
    Some(chain.take_while(|&index| index != 0))
}
