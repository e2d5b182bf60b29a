//! One stream's free memory: a heap, and in front of it the tiny blocks that were freed lately.
//!
//! Programs with very many live blocks have mostly tiny ones. Reusing those at their exact size, with no
//! merging or splitting, touches nothing that grows with their number.

use crate::Address;
use crate::arena::Heap;
use crate::extents::{ALIGNMENT, Span};

const SIZES: usize = 128;
const MOST_BYTES: usize = 8 << 20;

pub struct Pool {
    heap: Heap,
    /// Entry n has the blocks of n + 1 times the alignment.
    recent: Box<[Vec<Address>; SIZES]>,
    recent_bytes: usize,
}

impl Default for Pool {
    fn default() -> Self {
        Self { heap: Heap::default(), recent: Box::new([const { Vec::new() }; SIZES]), recent_bytes: 0 }
    }
}

impl Pool {
    pub fn is_empty(&self) -> bool {
        self.recent_bytes == 0 && self.heap.is_empty()
    }

    pub fn take(&mut self, bytes: usize) -> Option<Span> {
        if let Some(start) = self.recent.get_mut(bytes / ALIGNMENT - 1).and_then(Vec::pop) {
            self.recent_bytes -= bytes;
            return Some(Span::at(start, bytes));
        }
        self.heap.take(bytes).or_else(|| self.merged().take(bytes))
    }

    pub fn give(&mut self, block: Span) {
        let Some(recent) = self.recent.get_mut(block.bytes() / ALIGNMENT - 1) else {
            return self.heap.give(block);
        };
        recent.push(block.start);
        self.recent_bytes += block.bytes();
        if self.recent_bytes > MOST_BYTES {
            self.merged();
        }
    }

    /// All of it, with the recent blocks merged in.
    pub fn merged(&mut self) -> &mut Heap {
        if std::mem::take(&mut self.recent_bytes) > 0 {
            for (index, recent) in self.recent.iter_mut().enumerate() {
                recent.drain(..).for_each(|start| self.heap.give(Span::at(start, (index + 1) * ALIGNMENT)));
            }
        }
        &mut self.heap
    }
}
