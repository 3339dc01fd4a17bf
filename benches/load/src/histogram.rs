//! Latencies in constant memory: exact below a millisecond, and within 0.2% above.

use std::time::Duration;

const PRECISION_BITS: u32 = 10;

pub struct Histogram {
    /// A bucket's index is a floating-point number of microseconds: exponent, then mantissa.
    buckets: Vec<u64>,
    count: u64,
}

impl Histogram {
    pub fn new() -> Self {
        Self { buckets: vec![0; (u32::BITS as usize) << PRECISION_BITS], count: 0 }
    }

    pub fn record(&mut self, latency: Duration) {
        let micros = u32::try_from(latency.as_micros()).unwrap_or(u32::MAX);
        let exponent = (u32::BITS - micros.leading_zeros()).saturating_sub(PRECISION_BITS);
        self.buckets[((exponent << PRECISION_BITS) | (micros >> exponent)) as usize] += 1;
        self.count += 1;
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn quantile_micros(&self, quantile: f64) -> usize {
        let rank = (self.count as f64 * quantile).ceil() as u64;
        let mut seen = 0;
        let index = self.buckets.iter().take_while(|&count| {
            seen += count;
            seen < rank
        });
        let index = index.count();
        (index % (1 << PRECISION_BITS)) << (index >> PRECISION_BITS)
    }
}

#[test]
fn quantiles_are_exact_when_small_and_close_when_large() {
    let mut histogram = Histogram::new();
    (1..=100_000).for_each(|micros| histogram.record(Duration::from_micros(micros)));
    assert_eq!(histogram.quantile_micros(0.005), 500);
    assert!((98_800..=99_000).contains(&histogram.quantile_micros(0.99)));
}
