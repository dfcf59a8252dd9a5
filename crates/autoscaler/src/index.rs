//! The normalize and weigh stages, which turn metrics of different units into one index for each bucket.

/// How far above zero the lowest score lies, as a part of the range of all scores.
const MARGIN: f64 = 0.01;
/// A smaller spread is rounding.
const NO_SPREAD: f64 = 1e-9;

/// Scores each metric by its median and interquartile range, then shifts all scores alike until they are positive.
pub(super) fn normalize(loads: &[Vec<f64>]) -> Vec<Vec<f64>> {
    let mut scores: Vec<_> = loads.iter().map(|loads| standardize(loads)).collect();
    let (least, most) =
        scores.iter().flatten().fold((0.0f64, 0.0f64), |(least, most), score| (least.min(*score), most.max(*score)));
    let offset = MARGIN * (most - least) - least;
    for score in scores.iter_mut().flatten() {
        *score += offset;
    }
    scores
}

/// Each bucket's weighted p-norm of its scores.
pub(super) fn weigh(scores: &[Vec<f64>], weights: &[f64], p: f64) -> Vec<f64> {
    let norm = |bucket: usize| {
        let terms = scores.iter().zip(weights).map(|(scores, weight)| weight * scores[bucket].powf(p));
        terms.sum::<f64>().powf(p.recip())
    };
    (0..scores.first().map_or(0, Vec::len)).map(norm).collect()
}

/// Each bucket's part of the whole load. Together they are 1.
///
/// The index measures only how buckets differ: loads of 99 and 101 score like 0 and 100. So it divides only the load
/// above what every bucket has, and the rest is divided evenly.
pub(super) fn shares(index: &[f64], loads: &[Vec<f64>], weights: &[f64]) -> Vec<f64> {
    let count = index.len() as f64;
    let (mut common, mut weighed) = (0.0, 0.0);
    for (loads, weight) in loads.iter().zip(weights) {
        let total: f64 = loads.iter().sum();
        if total > 0.0 {
            common += weight * count * loads.iter().copied().fold(f64::INFINITY, f64::min) / total;
            weighed += weight;
        }
    }
    let total: f64 = index.iter().sum();
    if total <= 0.0 || weighed <= 0.0 {
        return vec![count.recip(); index.len()];
    }
    let common = (common / weighed).min(1.0);
    index.iter().map(|index| common / count + (1.0 - common) * index / total).collect()
}

/// Where most buckets are alike the quartiles meet, and would hide a hot one. The mean deviation stands in there.
fn standardize(loads: &[f64]) -> Vec<f64> {
    let mut sorted = loads.to_vec();
    sorted.sort_by(f64::total_cmp);
    let (middle, half) = (median(&sorted), sorted.len() / 2);
    let interquartile = median(&sorted[sorted.len() - half..]) - median(&sorted[..half]);
    let deviation = loads.iter().map(|load| (load - middle).abs()).sum::<f64>() / loads.len() as f64;
    let spread = [interquartile, deviation].into_iter().find(|spread| *spread > NO_SPREAD);
    loads.iter().map(|load| spread.map_or(0.0, |spread| (load - middle) / spread)).collect()
}

fn median(sorted: &[f64]) -> f64 {
    match sorted.len() {
        0 => 0.0,
        count => sorted[(count - 1) / 2].midpoint(sorted[count / 2]),
    }
}

#[cfg(test)]
mod tests {
    use argosy_shard::placement::place;

    use super::*;

    fn rounded(values: &[f64]) -> Vec<f64> {
        values.iter().map(|value| (value * 1e4).round() / 1e4).collect()
    }

    fn shares_of(loads: Vec<f64>) -> Vec<f64> {
        let loads = [loads];
        shares(&weigh(&normalize(&loads), &[1.0], 1.0), &loads, &[1.0])
    }

    /// The one in docs/architecture.md.
    #[test]
    fn the_worked_example_is_reproduced() {
        let (loads, weights) = ([vec![100.0, 40.0, 20.0, 10.0], vec![50.0, 30.0, 10.0, 10.0]], [0.6, 0.4]);
        assert_eq!(rounded(&standardize(&loads[0])), [1.2727, 0.1818, -0.1818, -0.3636]);
        assert_eq!(rounded(&standardize(&loads[1])), [1.0, 0.3333, -0.3333, -0.3333]);
        let scores = normalize(&loads);
        assert_eq!(rounded(&scores[1])[0], 1.38);
        let index = weigh(&scores, &weights, 1.0);
        assert_eq!(rounded(&index), [1.5436, 0.6224, 0.1376, 0.0285]);
        assert_eq!(place(&index, &[None; 4], 2, 0.1), [0, 1, 1, 1]);
        let shares = shares(&index, &loads, &weights);
        assert_eq!(rounded(&shares), [0.5378, 0.2618, 0.1165, 0.0838]);
        assert_eq!(place(&shares, &[None; 4], 2, 0.1), [0, 1, 1, 1]);
    }

    #[test]
    fn an_odd_middle_value_is_in_neither_half() {
        assert_eq!(standardize(&[1.0, 3.0, 4.0, 5.0, 7.0]), [-0.75, -0.25, 0.0, 0.25, 0.75]);
        assert_eq!((standardize(&[5.0]), standardize(&[])), (vec![0.0], vec![]));
    }

    #[test]
    fn a_higher_norm_minds_the_worst_metric_more() {
        let scores = [vec![4.0, 2.0], vec![0.0, 2.0]];
        assert_eq!(weigh(&scores, &[0.5, 0.5], 1.0), [2.0, 2.0]);
        assert_eq!(rounded(&weigh(&scores, &[0.5, 0.5], 2.0)), [2.8284, 2.0]);
    }

    #[test]
    fn a_hot_bucket_among_equal_ones_stands_out() {
        assert!(shares_of(vec![1000.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0])[0] > 0.9);
    }

    #[test]
    fn buckets_that_hardly_differ_get_nearly_equal_shares() {
        assert_eq!(rounded(&shares_of(vec![99.0, 101.0])), [0.4951, 0.5049]);
        assert_eq!([shares_of(vec![0.0; 4]), shares_of(vec![7.0; 4])], [[0.25; 4]; 2]);
    }
}
