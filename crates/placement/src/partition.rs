//! Disjoint sets of positions, each led by its lowest.

pub(crate) struct Partition(Vec<usize>);

impl Partition {
    pub(crate) fn new(size: usize) -> Self {
        Self((0..size).collect())
    }

    pub(crate) fn root(&self, mut item: usize) -> usize {
        while self.0[item] != item {
            item = self.0[item];
        }
        item
    }

    pub(crate) fn join(&mut self, first: usize, second: usize) -> usize {
        let roots = [self.root(first), self.root(second)];
        let leader = roots[0].min(roots[1]);
        [first, second, roots[0], roots[1]].into_iter().for_each(|item| self.0[item] = leader);
        leader
    }
}
