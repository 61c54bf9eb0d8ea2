//! Calls that are seen as an entry and a return, either of which may be missing.

use super::{AccountId, Book, Calls};

/// Requests whose returns were lost are forgotten past this many.
const MOST_PENDING: usize = 64;

struct Request {
    by: AccountId,
    size: u64,
    /// The block to be resized, or 0.
    old: u64,
    /// The block that a call inside this one has obtained, which is already counted.
    obtained: u64,
    /// Whether `old` is already counted as released.
    is_old_released: bool,
}

/// One thread's calls to one [`Lossy`](super::Addressing::Lossy) pool. Calls may nest, as when
/// `realloc` calls `malloc` and `free`, and then count once.
#[derive(Default)]
pub struct Halves {
    calls: Calls,
    pending: Vec<Request>,
}

impl Halves {
    /// A call asks for `size` bytes, to replace the block `old` unless that is 0.
    pub fn request(&mut self, by: AccountId, size: u64, old: u64) {
        if self.pending.len() == MOST_PENDING {
            self.pending.remove(0);
        }
        self.pending.push(Request { by, size, old, obtained: 0, is_old_released: false });
    }

    /// A call releases `address`.
    pub fn release(&mut self, book: &mut Book, by: AccountId, address: u64) {
        let resizing = self.pending.last_mut().filter(|request| request.old == address);
        let is_counted =
            resizing.is_some_and(|request| std::mem::replace(&mut request.is_old_released, true));
        if !is_counted {
            book.release(&mut self.calls, Some(by), address, 0);
        }
    }

    /// A call that only allocates returns `address`.
    pub fn obtain(&mut self, book: &mut Book, by: AccountId, address: u64) {
        let own = self.pending.pop_if(|request| request.old == 0);
        let is_part = |outer: &mut Request| {
            outer.obtained == 0 && own.as_ref().is_none_or(|own| own.size == outer.size)
        };
        let outer = self.pending.pop_if(is_part);
        match (own, outer) {
            (Some(own), outer) if own.obtained == address => {
                self.pending.extend(outer.map(|outer| Request { obtained: address, ..outer }));
            }
            (own, Some(mut outer)) => {
                // A plain request may be one whose return was lost, and then has the wrong stack.
                let by = own.filter(|_| outer.old == 0).map_or(outer.by, |own| own.by);
                if address != 0 {
                    self.complete(book, &Request { by, ..outer }, address);
                    (outer.obtained, outer.is_old_released) = (address, true);
                }
                self.pending.push(outer);
            }
            (Some(own), None) => self.complete(book, &own, address),
            (None, None) => self.lose_request(book, by, address),
        }
    }

    /// A call that resizes returns `address`.
    pub fn moved(&mut self, book: &mut Book, by: AccountId, address: u64) {
        match self.pending.pop() {
            Some(request) if request.obtained == address && address != 0 => {}
            Some(request) => self.complete(book, &request, address),
            None => self.lose_request(book, by, address),
        }
    }

    fn complete(&mut self, book: &mut Book, request: &Request, address: u64) {
        if request.old == 0 || request.is_old_released {
            return book.allocate(&mut self.calls, request.by, address, request.size);
        }
        book.begin_move(&mut self.calls, request.old, 0);
        book.end_move(&mut self.calls, Some(request.by), address, request.size);
    }

    /// The block's size is unknown, but its release should not be a surprise.
    fn lose_request(&mut self, book: &mut Book, by: AccountId, address: u64) {
        if address != 0 {
            self.calls.latest = None;
            book.place(address, super::Block { size: 0, owner: by }, by);
            book.accounts.rarities(by).lost_requests += 1;
        }
    }
}
