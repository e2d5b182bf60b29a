//! Tells a program that repeats itself exactly, such as a training loop with fixed shapes.

use std::hash::Hasher;

use crate::extents::WordHasher;

const LENGTH: usize = 1 << 16;
/// A loop is this many equal laps in a row.
const LAPS: usize = 3;

/// A ring with a fingerprint of each recent allocation.
pub struct History {
    prints: Box<[u32; LENGTH]>,
    count: usize,
}

impl Default for History {
    fn default() -> Self {
        Self { prints: Box::new([0; LENGTH]), count: 0 }
    }
}

impl History {
    /// The live total keeps the equal layers of one forward pass from looking like a loop.
    pub fn note(&mut self, bytes: usize, live_bytes: usize) {
        let mut hasher = WordHasher::default();
        hasher.write_usize(bytes);
        hasher.write_usize(live_bytes);
        self.prints[self.count % LENGTH] = hasher.finish() as u32;
        self.count += 1;
    }

    pub fn is_looping(&self) -> bool {
        let ago = |steps: usize| self.prints[(self.count - 1 - steps) % LENGTH];
        (1..=self.count.min(LENGTH) / LAPS)
            .any(|lap| (0..(LAPS - 1) * lap).all(|steps| ago(steps) == ago(steps + lap)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_looping(sizes: &[usize]) -> bool {
        let mut history = History::default();
        sizes.iter().for_each(|&bytes| history.note(bytes, 0));
        history.is_looping()
    }

    #[test]
    fn a_loop_is_three_equal_laps_that_end_now() {
        assert!(is_looping(&[9, 1, 2, 3, 1, 2, 3, 1, 2, 3]));
        assert!(!is_looping(&[9, 9, 9, 9, 1, 2, 3, 1, 2, 3]));
        assert!(!is_looping(&[1, 2, 3, 1, 2, 3, 1, 2, 3, 4]));
        assert!(!is_looping(&[]));
    }
}
