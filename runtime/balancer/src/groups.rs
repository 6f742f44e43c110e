//! Divides key groups among executors by their load.

/// Cuts `loads` into `parts` runs, none empty, of which the heaviest is as light as it can be.
/// Returns where each starts. There must be at least as many loads as parts.
pub fn even_out(loads: &[u64], parts: usize) -> Vec<usize> {
    let cut = |most: u64| {
        let (mut starts, mut sum) = (vec![0], 0);
        for (at, &load) in loads.iter().enumerate() {
            let is_needed = loads.len() - at <= parts.saturating_sub(starts.len());
            if at > 0 && (sum + load > most || is_needed) {
                starts.push(at);
                sum = 0;
            }
            sum += load;
        }
        starts
    };
    let (mut low, mut high) = (loads.iter().copied().max().unwrap_or(0), loads.iter().sum::<u64>());
    while low < high {
        let middle = low.midpoint(high);
        if cut(middle).len() <= parts { high = middle } else { low = middle + 1 }
    }
    cut(low)
}
