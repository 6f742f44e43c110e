//! The core: a generalised de Bruijn graph, in which node `i` links to `(k·i + j) mod N` for `j < k`.
//!
//! `l` links lead from `o` to `k^l·o + r` for each `r < k^l`, and the digits of `r` are the `j`s.
//! Taking the least `l` and `r` for each node makes a shortest-path tree that needs no table.

/// The links between groups, which are numbered from zero.
#[derive(Clone, Copy, Debug)]
pub struct Core {
    pub(super) size: u64,
    pub(super) k: u64,
}

impl Core {
    /// The groups that `from` sends to.
    pub fn successors(self, from: usize) -> impl Iterator<Item = usize> {
        let all = (0..self.k.min(self.size)).map(move |j| (self.k * from as u64 + j) % self.size);
        all.map(|to| to as usize).filter(move |to| *to != from)
    }

    /// The groups on the way from `origin` to `goal`, both included.
    pub fn path(self, origin: usize, goal: usize) -> impl Iterator<Item = usize> {
        let (Self { size, k }, mut base, mut reach) = (self, origin as u64, 1);
        let digits = loop {
            match (goal as u64 + size - base) % size {
                digits if digits < reach => break digits,
                _ => (base, reach) = (base * k % size, reach * k),
            }
        };
        let steps = std::iter::successors(Some((origin as u64, reach)), move |&(at, reach)| {
            (reach > 1).then(|| ((at * k + digits / (reach / k) % k) % size, reach / k))
        });
        steps.map(|(at, _)| at as usize)
    }

    /// The group after `here` on that way, if it passes there.
    pub fn next(self, origin: usize, here: usize, goal: usize) -> Option<usize> {
        self.path(origin, goal).skip_while(|at| *at != here).nth(1)
    }

    /// The groups that `here` passes on to when something from `origin` goes to all.
    pub fn branches(self, origin: usize, here: usize) -> impl Iterator<Item = usize> {
        self.successors(here).filter(move |to| self.next(origin, here, *to) == Some(*to))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_paths_from_each_node_are_a_tree_of_links_within_the_bound() {
        for (size, k) in (1..70).chain([127, 1000]).flat_map(|size| [2, 3, 4, 8].map(|k| (size, k)))
        {
            let core = Core { size, k };
            let bound = (0..).find(|&length| k.pow(length) >= size).unwrap() as usize;
            for origin in (0..size as usize).step_by(1 + size as usize / 40) {
                let mut reached = vec![vec![origin]];
                for at in 0..size as usize {
                    let path = reached[at].clone();
                    let last = path[path.len() - 1];
                    assert!(path.len() - 1 <= bound && core.path(origin, last).eq(path.clone()));
                    reached
                        .extend(core.branches(origin, last).map(|to| [&path[..], &[to]].concat()));
                }
                assert_eq!(reached.len(), size as usize);
            }
        }
    }
}
