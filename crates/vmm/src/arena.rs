//! One large reservation, and the pages that are mapped in it.
//!
//! Every address is in a live block, in some [`Heap`] of free mapped memory, or in a gap with no page.
//! When no free range is long enough, the arena finds the place that needs the fewest pages and maps
//! them: new ones, or whole free pages moved from elsewhere. So holes cost addresses and not memory.

use std::collections::BTreeMap;

use crate::extents::{Extents, Span};
use crate::{Error, Physical, Reservation, Result, Runtime};

/// Addresses are reserved as if for at least this much memory, since a slice of a card can grow.
const USUAL_CAPACITY: usize = 256 << 30;
const LEAST_CAPACITY: usize = 1 << 30;
/// Holes make large blocks need more addresses than memory.
const LARGE_SPREAD: usize = 4;

/// Small blocks have addresses of their own, so that a long-lived one never splits a large range.
#[derive(Clone, Copy)]
pub enum Zone {
    Small,
    Large,
}

impl Zone {
    const BOTH: [Self; 2] = [Self::Small, Self::Large];

    pub fn of(bytes: usize) -> Self {
        if bytes <= 1 << 20 { Self::Small } else { Self::Large }
    }
}

/// Free memory that is mapped.
#[derive(Default)]
pub struct Heap([Extents; 2]);

impl Heap {
    pub fn zone(&mut self, zone: Zone) -> &mut Extents {
        &mut self.0[zone as usize]
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(Extents::is_empty)
    }

    pub fn fits(&self, bytes: usize) -> bool {
        self.0[Zone::of(bytes) as usize].fits(bytes)
    }

    pub fn take(&mut self, bytes: usize) -> Option<Span> {
        self.zone(Zone::of(bytes)).take(bytes)
    }

    pub fn give(&mut self, block: Span) {
        self.zone(Zone::of(block.bytes())).insert(block);
    }

    pub fn absorb(&mut self, other: &mut Self) {
        for (own, other) in self.0.iter_mut().zip(&mut other.0).filter(|(_, other)| !other.is_empty()) {
            std::mem::take(other).at_least(0).for_each(|span| own.insert(span));
        }
    }

    pub fn spans(&self) -> impl Iterator<Item = Span> {
        self.0.iter().flat_map(|extents| extents.at_least(0))
    }
}

/// Where a block will go, and the pages that it lacks there.
pub struct Plan {
    zone: Zone,
    window: Span,
    missing: Vec<Span>,
}

impl Plan {
    pub fn missing_bytes(&self) -> usize {
        self.missing.iter().map(|span| span.bytes()).sum()
    }
}

/// Whole free pages, and the free range that holds them.
struct Donor {
    zone: Zone,
    range: Span,
    pages: Span,
}

#[derive(Clone, Copy)]
struct Piece {
    span: Span,
    mapped: bool,
}

pub struct Arena {
    range: Reservation,
    page: usize,
    /// For each zone, the ends of its gaps by their starts.
    gaps: [BTreeMap<usize, usize>; 2],
    pub peak_bytes: usize,
    pub moved_bytes: u64,
}

impl Arena {
    pub fn new(runtime: &Runtime) -> Result<Self> {
        let page = runtime.page_size();
        let mut capacity = runtime.backend().capacity().max(USUAL_CAPACITY).next_power_of_two();
        let range = loop {
            match runtime.reserve((1 + LARGE_SPREAD) * capacity) {
                // Addresses are scarce under `ulimit -v` and Valgrind.
                Err(_) if capacity > LEAST_CAPACITY => capacity /= 2,
                outcome => break outcome?,
            }
        };
        let (start, border, end) = (range.start(), range.start() + capacity, range.start() + range.size());
        let gaps = [BTreeMap::from([(start, border)]), BTreeMap::from([(border, end)])];
        Ok(Self { range, page, gaps, peak_bytes: 0, moved_bytes: 0 })
    }

    pub fn page_size(&self) -> usize {
        self.page
    }

    pub fn mapped_bytes(&self) -> usize {
        self.range.mapping_count() * self.page
    }

    /// Finds the place for a block that lacks the fewest pages.
    pub fn plan(&self, heap: &Heap, bytes: usize) -> Result<Plan> {
        let zone = Zone::of(bytes);
        let mut best: Option<Plan> = None;
        for run in self.runs(heap, zone) {
            let (first, last) = (run[0].span.start, run[run.len() - 1].span.end);
            let Some(latest) = last.checked_sub(bytes).filter(|&latest| latest >= first) else { continue };
            // Some best window starts where a piece starts, or ends where a mapped one ends.
            let ends =
                run.iter().filter(|piece| piece.mapped).map(|piece| piece.span.end.saturating_sub(bytes));
            for start in run.iter().map(|piece| piece.span.start).chain(ends) {
                let window = Span::at(start.clamp(first, latest), bytes);
                let from = run.partition_point(|piece| piece.span.end <= window.start);
                let inside =
                    run[from..].iter().map_while(|piece| Some((piece.span.overlap(window)?, piece.mapped)));
                let missing =
                    inside.filter(|(_, mapped)| !mapped).map(|(span, _)| span.outer_pages(self.page));
                let plan = Plan { zone, window, missing: missing.collect() };
                if best.as_ref().is_none_or(|best| plan.missing_bytes() < best.missing_bytes()) {
                    best = Some(plan);
                }
            }
        }
        best.ok_or(Error::OutOfMemory)
    }

    /// The stretches that hold no live block: gaps, and the free ranges that touch them.
    fn runs(&self, heap: &Heap, zone: Zone) -> Vec<Vec<Piece>> {
        let (free, mut runs) = (&heap.0[zone as usize], Vec::<Vec<Piece>>::new());
        let mapped = |span| Piece { span, mapped: true };
        for (&start, &end) in &self.gaps[zone as usize] {
            let continued = runs.pop_if(|run| run.last().is_some_and(|piece| piece.span.end == start));
            let mut run =
                continued.unwrap_or_else(|| free.ending_at(start).map(mapped).into_iter().collect());
            run.push(Piece { span: Span { start, end }, mapped: false });
            run.extend(free.starting_at(end).map(mapped));
            runs.push(run);
        }
        runs
    }

    /// Whole free pages outside `keep`, from small ranges first, up to `most` bytes.
    fn donors(&self, heap: &Heap, keep: Span, mut most: usize) -> Vec<Donor> {
        let mut donors = Vec::new();
        for zone in Zone::BOTH {
            for range in heap.0[zone as usize].at_least(self.page) {
                let Some(pages) = range.without(keep).find_map(|rest| rest.inner_pages(self.page)) else {
                    continue;
                };
                let bytes = pages.bytes().min(most / self.page * self.page);
                if bytes == 0 {
                    return donors;
                }
                most -= bytes;
                donors.push(Donor { zone, range, pages: Span { start: pages.end - bytes, ..pages } });
            }
        }
        donors
    }

    /// How much of what a plan lacks could be moved there.
    pub fn movable_bytes(&self, heap: &Heap, plan: &Plan) -> usize {
        self.donors(heap, plan.window, plan.missing_bytes()).iter().map(|donor| donor.pages.bytes()).sum()
    }

    /// Carries out a plan. If `most_moved` is not 0, no queued work may be using the heap's memory.
    pub fn fill(&mut self, heap: &mut Heap, plan: &Plan, most_moved: usize) -> Result<()> {
        let donors = self.donors(heap, plan.window, most_moved.min(plan.missing_bytes()));
        let moved: usize = donors.iter().map(|donor| donor.pages.bytes()).sum();
        let mut pages = self.range.runtime().create_pages((plan.missing_bytes() - moved) / self.page)?;
        donors.iter().try_for_each(|donor| self.unmap(heap, donor, &mut pages))?;
        self.moved_bytes += moved as u64;
        for &span in &plan.missing {
            let batch = pages.split_off(pages.len() - span.bytes() / self.page);
            self.range.map_all(self.offset(span), &batch)?;
            self.close_gap(plan.zone, span);
            heap.zone(plan.zone).insert(span);
            self.peak_bytes = self.peak_bytes.max(self.mapped_bytes());
        }
        Ok(())
    }

    /// Releases a heap's whole pages. No queued work may be using them.
    pub fn release(&mut self, heap: &mut Heap) -> Result<()> {
        let donors = self.donors(heap, Span::at(0, 0), usize::MAX);
        donors.iter().try_for_each(|donor| self.unmap(heap, donor, &mut Vec::new()))
    }

    fn unmap(&mut self, heap: &mut Heap, donor: &Donor, pages: &mut Vec<Physical>) -> Result<()> {
        let before = pages.len();
        let outcome = self.range.take(self.offset(donor.pages), donor.pages.bytes(), pages);
        let gone = Span { start: donor.pages.end - (pages.len() - before) * self.page, ..donor.pages };
        if gone.bytes() > 0 {
            heap.zone(donor.zone).carve(donor.range.start, gone);
            self.open_gap(donor.zone, gone);
        }
        outcome
    }

    /// Releases the pages that lie wholly inside a live block.
    pub fn decommit(&mut self, block: Span) -> Result<()> {
        block
            .inner_pages(self.page)
            .map_or(Ok(()), |pages| self.range.strip(self.offset(pages), pages.bytes()))
    }

    /// Gives a live block the pages that it lacks.
    pub fn recommit(&mut self, block: Span) -> Result<()> {
        if let Some(pages) = block.inner_pages(self.page) {
            self.range.back(self.offset(pages), pages.bytes())?;
            self.peak_bytes = self.peak_bytes.max(self.mapped_bytes());
        }
        Ok(())
    }

    /// Takes back a block that may lack pages.
    pub fn give_decommitted(&mut self, heap: &mut Heap, block: Span) {
        let zone = Zone::of(block.bytes());
        for start in (block.outer_pages(self.page).start..block.end).step_by(self.page) {
            let page = Span::at(start, self.page);
            match page.overlap(block) {
                Some(part) if self.range.is_mapped(self.offset(page)) => heap.zone(zone).insert(part),
                _ => self.open_gap(zone, page),
            }
        }
    }

    fn offset(&self, span: Span) -> usize {
        span.start - self.range.start()
    }

    fn open_gap(&mut self, zone: Zone, span: Span) {
        let gaps = &mut self.gaps[zone as usize];
        let before = gaps.range(..span.start).next_back().filter(|(_, end)| **end == span.start);
        let start = before.map_or(span.start, |(&start, _)| start);
        let end = gaps.remove(&span.end).unwrap_or(span.end);
        gaps.insert(start, end);
    }

    fn close_gap(&mut self, zone: Zone, span: Span) {
        let gaps = &mut self.gaps[zone as usize];
        if let Some((&start, &end)) = gaps.range(..=span.start).next_back() {
            gaps.remove(&start);
            gaps.extend(Span { start, end }.without(span).map(|rest| (rest.start, rest.end)));
        }
    }
}
