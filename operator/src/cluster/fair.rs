//! Shares a limited number of places among namespaces.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

/// A namespace with fewer places than this may take a spare one.
const MINIMUM_SHARE: usize = 2;

/// Work that waits for a place. The next place goes to the namespace that holds the fewest, and equals take turns.
///
/// One namespace alone may take every place. Work cannot be interrupted, so if it hangs, others get by on spare places
/// beyond the limit.
#[derive(Debug)]
pub struct FairQueue<T> {
    limit: usize,
    taken: usize,
    waiting: usize,
    lanes: HashMap<Arc<str>, Lane<T>>,
    /// The namespaces with work that waits, the one that was served last at the back.
    turns: VecDeque<Arc<str>>,
}

#[derive(Debug)]
struct Lane<T> {
    waiting: VecDeque<T>,
    taken: usize,
}

impl<T> FairQueue<T> {
    pub fn new(limit: usize) -> Self {
        Self { limit, taken: 0, waiting: 0, lanes: HashMap::new(), turns: VecDeque::new() }
    }

    pub fn push(&mut self, namespace: &Arc<str>, work: T) {
        let lane = self.lanes.entry(namespace.clone()).or_insert(Lane { waiting: VecDeque::new(), taken: 0 });
        if lane.waiting.is_empty() {
            self.turns.push_back(namespace.clone());
        }
        lane.waiting.push_back(work);
        self.waiting += 1;
    }

    /// Gives a place to the next work, if one is free. There are `spare` more places, up to as many as the limit.
    pub fn pop(&mut self, spare: usize) -> Option<(Arc<str>, T)> {
        let (position, held) = self.neediest()?;
        let spare = if held < MINIMUM_SHARE { spare.min(self.limit) } else { 0 };
        if self.taken >= self.limit + spare {
            return None;
        }
        let namespace = self.turns.remove(position)?;
        let lane = self.lanes.get_mut(&namespace)?;
        let work = lane.waiting.pop_front()?;
        lane.taken += 1;
        self.taken += 1;
        self.waiting -= 1;
        if !lane.waiting.is_empty() {
            self.turns.push_back(namespace.clone());
        }
        Some((namespace, work))
    }

    /// Frees a place that [`FairQueue::pop`] gave to this namespace.
    pub fn release(&mut self, namespace: &str) {
        let Some(lane) = self.lanes.get_mut(namespace) else { return };
        lane.taken -= 1;
        self.taken -= 1;
        if lane.taken == 0 && lane.waiting.is_empty() {
            self.lanes.remove(namespace);
        }
    }

    pub fn taken(&self) -> usize {
        self.taken
    }

    pub fn waiting(&self) -> usize {
        self.waiting
    }

    pub fn is_full(&self) -> bool {
        self.taken >= self.limit
    }

    /// The position in `turns` of the first namespace that holds the fewest places, and how many it holds.
    fn neediest(&self) -> Option<(usize, usize)> {
        let held = self.turns.iter().map(|namespace| self.lanes.get(namespace).map_or(0, |lane| lane.taken));
        // Few namespaces can hold a place, so the first search is short however many wait.
        let held = held.enumerate();
        held.clone().find(|(_, held)| *held == 0).or_else(|| held.min_by_key(|(_, held)| *held))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn push(queue: &mut FairQueue<()>, namespace: &str, count: usize) {
        (0..count).for_each(|_| queue.push(&namespace.into(), ()));
    }

    fn pop_all(queue: &mut FairQueue<()>, spare: usize) -> String {
        std::iter::from_fn(|| queue.pop(spare)).map(|(namespace, ())| namespace.to_string()).collect()
    }

    #[test]
    fn one_namespace_takes_every_place_and_gives_up_half_as_its_work_ends() {
        let mut queue = FairQueue::new(6);
        push(&mut queue, "a", 100);
        assert_eq!(pop_all(&mut queue, 6), "aaaaaa");
        push(&mut queue, "b", 100);
        let after_release = |_| {
            queue.release("a");
            pop_all(&mut queue, 0)
        };
        assert_eq!((0..5).map(after_release).collect::<String>(), "bbbaa");
    }

    #[test]
    fn spare_places_go_two_to_a_namespace_and_at_most_double_the_limit() {
        let mut queue = FairQueue::new(5);
        let mut arrive = |namespace| {
            push(&mut queue, namespace, 100);
            pop_all(&mut queue, usize::MAX)
        };
        assert_eq!(["a", "b", "c", "d", "e"].map(&mut arrive), ["aaaaa", "bb", "cc", "d", ""]);
    }
}
