//! Body bytes that wait in the module, within one budget for all of a worker's requests.

use std::cell::Cell;

use crate::limits::KEPT_BYTES;

thread_local! {
    static IN_USE: Cell<usize> = const { Cell::new(0) };
}

#[derive(Default)]
pub(super) struct Kept(Vec<u8>);

impl Kept {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds a chunk, unless that would pass the budget. Running out of memory would end the VM.
    pub fn try_add(&mut self, chunk: &[u8]) -> bool {
        let in_use = IN_USE.get() + chunk.len();
        let fits = in_use <= KEPT_BYTES && self.0.try_reserve(chunk.len()).is_ok();
        if fits {
            IN_USE.set(in_use);
            self.0.extend_from_slice(chunk);
        }
        fits
    }

    /// Everything kept and then `chunk`, or `None` if that is just `chunk`.
    pub fn take_with(&mut self, chunk: &[u8]) -> Option<Vec<u8>> {
        if self.is_empty() {
            return None;
        }
        let mut bytes = self.take();
        bytes.extend_from_slice(chunk);
        Some(bytes)
    }

    fn take(&mut self) -> Vec<u8> {
        IN_USE.set(IN_USE.get() - self.0.len());
        std::mem::take(&mut self.0)
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        self.take();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_budget_is_shared_and_given_back() {
        let half = vec![0; KEPT_BYTES / 2];
        let (mut first, mut second) = (Kept::default(), Kept::default());
        assert!(first.try_add(&half) && second.try_add(&half) && !second.try_add(b"x"));
        drop(first);
        assert!(second.try_add(b"x"));
        assert_eq!(second.take_with(b"y").unwrap()[half.len()..], *b"xy");
        assert_eq!(IN_USE.get(), 0);
    }
}
