//! Finds the row of `.eh_frame` that says how to step from an instruction to its caller.

use gimli::{BaseAddresses, EhFrame, EhFrameHdr, LittleEndian, Register, RegisterRule, Vendor};
use gimli::{UnwindContext, UnwindContextStorage, UnwindSection, UnwindTableRow};

/// Small enough for any thread's stack.
pub struct Storage;

impl UnwindContextStorage<usize> for Storage {
    type Rules = [(Register, RegisterRule<usize>); 24];
    type Stack = [UnwindTableRow<usize, Self>; 4];
}

pub type Row = UnwindTableRow<usize, Storage>;

/// `index` is the library's `.eh_frame_hdr`, and `bytes_from` gives the library's memory from an address on.
pub fn with_row<T>(
    index: &[u8],
    bytes_from: impl Fn(usize) -> Option<&'static [u8]>,
    address: usize,
    vendor: Vendor,
    read: impl FnOnce(&Row) -> Option<T>,
) -> Option<T> {
    let bases = BaseAddresses::default().set_eh_frame_hdr(index.as_ptr() as u64);
    let index = EhFrameHdr::new(index, LittleEndian).parse(&bases, 8).ok()?;
    let start = index.eh_frame_ptr().direct().ok()?;
    let (mut frames, bases) = (EhFrame::new(bytes_from(start as usize)?, LittleEndian), bases.set_eh_frame(start));
    frames.set_vendor(vendor);
    let function = index.table()?.fde_for_address(&frames, &bases, address as u64, EhFrame::cie_from_offset).ok()?;
    let mut context = UnwindContext::<usize, Storage>::new_in();
    read(function.unwind_info_for_address(&frames, &bases, &mut context, address as u64).ok()?)
}
