//! Interleaved rounds, and the statistics of their results.

use std::fmt;

/// Runs each contender once in each round, starting one later each time, so that drift and
/// position fall on all alike. Returns each contender's results, in the order of the rounds.
pub async fn interleave<C, T>(
    rounds: usize,
    contenders: &mut [C],
    mut turn: impl AsyncFnMut(&mut C) -> T,
) -> Vec<Vec<T>> {
    let mut results: Vec<_> = contenders.iter().map(|_| Vec::new()).collect();
    for round in 0..rounds {
        for place in 0..contenders.len() {
            let index = (round + place) % contenders.len();
            results[index].push(turn(&mut contenders[index]).await);
        }
    }
    results
}

/// One figure from each round. It displays as its median and quartiles.
#[derive(Clone)]
pub struct Samples(pub Vec<f64>);

impl Samples {
    pub fn minus(&self, other: &Self) -> Self {
        Self(self.0.iter().zip(&other.0).map(|(a, b)| a - b).collect())
    }

    pub fn over(&self, other: &Self) -> Self {
        Self(self.0.iter().zip(&other.0).map(|(a, b)| a / b).collect())
    }

    pub fn median(&self) -> f64 {
        self.quantile(0.5)
    }

    pub fn quantile(&self, fraction: f64) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        let rank = fraction * (sorted.len() - 1) as f64;
        let (low, high) = (sorted[rank.floor() as usize], sorted[rank.ceil() as usize]);
        low + (high - low) * rank.fract()
    }
}

impl fmt::Display for Samples {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [low, median, high] = [0.25, 0.5, 0.75].map(|fraction| self.quantile(fraction));
        let places = decimal_places(median);
        write!(out, "{median:.places$} ({low:.places$} to {high:.places$})")
    }
}

/// A number with about three significant digits.
pub fn figure(value: f64) -> String {
    format!("{value:.*}", decimal_places(value))
}

fn decimal_places(value: f64) -> usize {
    match value.abs() {
        100.0.. => 0,
        3.0.. => 1,
        _ => 2,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn differences_are_paired_by_round() {
        let router = Samples(vec![30.0, 140.0, 70.0]);
        let bare = Samples(vec![20.0, 120.0, 10.0]);
        assert_eq!(router.minus(&bare).to_string(), "20.0 (15.0 to 40.0)");
    }

    #[tokio::test]
    async fn each_round_starts_with_the_next_contender() {
        let mut turns = 0..;
        let results = interleave(3, &mut [(); 3], async |_| turns.next().unwrap()).await;
        assert_eq!(results, [[0, 5, 7], [1, 3, 8], [2, 4, 6]]);
    }
}
