//! LoRAX's arithmetic for merging matrices of one shape, element by element.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

/// A `merge_strategy` as two optional steps. `linear` has neither. `ties` prunes by magnitude, and
/// `dare_linear` and `dare_ties` at random. `ties` and `dare_ties` elect a sign.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Elementwise {
    pub pruning: Option<Pruning>,
    pub election: Option<SignElection>,
}

/// Each holds the density: the fraction of elements kept. Survivors are not rescaled, as in LoRAX, although
/// DARE's authors rescale them.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Pruning {
    Magnitude(f32),
    Random(f32),
}

/// How an element's sign is chosen. The members' merge weights play no part.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SignElection {
    /// That of the values' sum.
    Total,
    /// That of most values.
    Frequency,
}

impl Elementwise {
    /// Each matrix comes with its merge weight.
    pub(super) fn merge(self, mut matrices: Vec<(f32, Vec<f32>)>, seed: u64) -> Vec<f32> {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        for (_, values) in &mut matrices {
            match self.pruning {
                Some(Pruning::Magnitude(density)) => keep_largest(values, density),
                Some(Pruning::Random(density)) => values
                    .iter_mut()
                    .filter(|_| random.random::<f32>() >= density)
                    .for_each(|value| *value = 0.0),
                None => {}
            }
        }
        // Matrix by matrix and with no branch, so that the loops vectorise.
        let zeros = vec![0.0; matrices[0].1.len()];
        let mut sums = zeros.clone();
        let Some(election) = self.election else {
            for (weight, values) in &matrices {
                for (sum, value) in sums.iter_mut().zip(values) {
                    *sum += value * weight;
                }
            }
            return sums;
        };
        let (mut votes, mut counts) = (zeros.clone(), zeros);
        for (_, values) in &matrices {
            for (votes, &value) in votes.iter_mut().zip(values) {
                *votes += match election {
                    SignElection::Total => value,
                    SignElection::Frequency => f32::from(value > 0.0) - f32::from(value < 0.0),
                };
            }
        }
        for (weight, values) in &matrices {
            let elements = sums
                .iter_mut()
                .zip(&mut counts)
                .zip(values.iter().zip(&votes));
            for ((sum, count), (&value, &votes)) in elements {
                let agrees = f32::from((value != 0.0) & ((value > 0.0) == (votes >= 0.0)));
                *sum += agrees * value * weight;
                *count += agrees;
            }
        }
        for (sum, count) in sums.iter_mut().zip(counts) {
            *sum /= f32::max(count, 1.0);
        }
        sums
    }
}

/// Among equal magnitudes, the first stay.
fn keep_largest(values: &mut [f32], density: f32) {
    let kept = (f64::from(density) * values.len() as f64) as usize;
    if kept >= values.len() {
        return;
    }
    // Non-negative floats sort as their bits do.
    let magnitude = |value: f32| value.abs().to_bits();
    let mut magnitudes: Vec<u32> = values.iter().copied().map(magnitude).collect();
    let (_, &mut edge, larger) = magnitudes.select_nth_unstable(values.len() - kept - 1);
    let mut places_at_edge = larger.iter().filter(|&&other| other == edge).count();
    for value in values {
        let is_first_at_edge = (magnitude(*value) == edge) & (places_at_edge > 0);
        places_at_edge -= usize::from(is_first_at_edge);
        *value *= f32::from((magnitude(*value) > edge) | is_first_at_edge);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pruning_by_magnitude_rounds_the_count_down() {
        for (density, expected) in [
            (0.0, [0.0; 4]),
            (0.49, [0.0, -3.0, 0.0, 0.0]),
            (0.5, [2.0, -3.0, 0.0, 0.0]),
            (1.0, [2.0, -3.0, -2.0, 1.0]),
        ] {
            let mut values = [2.0, -3.0, -2.0, 1.0];
            keep_largest(&mut values, density);
            assert_eq!(values, expected, "{density}");
        }
    }

    #[test]
    fn random_pruning_is_repeatable_independent_and_does_not_rescale() {
        let rule = Elementwise {
            pruning: Some(Pruning::Random(0.25)),
            election: None,
        };
        let merge = |seed| rule.merge(vec![(1.0, vec![1.0; 8000]), (2.0, vec![1.0; 8000])], seed);
        let merged = merge(0);
        // Neither survives, the first does, the second does, or both do.
        let counts = [0.0, 1.0, 2.0, 3.0].map(|sum| merged.iter().filter(|&&v| v == sum).count());
        assert_eq!(counts.iter().sum::<usize>(), 8000);
        for (count, expected) in counts.into_iter().zip([4500, 1500, 1500, 500]) {
            assert!(count.abs_diff(expected) < 180, "{counts:?}");
        }
        assert_eq!(merged, merge(0));
        assert_ne!(merged, merge(1));
    }
}
