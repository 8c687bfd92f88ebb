//! Interleaved timing: each round runs every case once, so that all meet the same machine.

use std::collections::BTreeMap;
use std::time::Instant;

/// A name, and a function that prepares one batch and returns its seconds per operation.
pub type Case = (&'static str, Box<dyn FnMut() -> f64>);

pub struct Times(BTreeMap<&'static str, Vec<f64>>);

pub fn interleave(rounds: usize, mut cases: Vec<Case>) -> Times {
    let mut times = BTreeMap::<_, Vec<_>>::new();
    // One round to warm up.
    cases.iter_mut().for_each(|(_, run)| _ = run());
    for _ in 0..rounds {
        for (name, run) in &mut cases {
            times.entry(*name).or_default().push(run());
        }
        cases.rotate_left(1);
    }
    Times(times)
}

impl Times {
    pub fn seconds(&self, name: &str) -> f64 {
        median(self.0[name].clone())
    }

    /// The median, over the rounds, of one case's time over another's.
    pub fn ratio(&self, name: &str, unit: &str) -> f64 {
        median(
            self.0[name]
                .iter()
                .zip(&self.0[unit])
                .map(|(time, unit)| time / unit)
                .collect(),
        )
    }

    /// The median, over the rounds, of how much longer one case takes than `base`, in `unit`s.
    pub fn excess(&self, name: &str, base: &str, unit: &str) -> f64 {
        let rounds = self.0[name].iter().zip(&self.0[base]).zip(&self.0[unit]);
        median(
            rounds
                .map(|((time, base), unit)| (time - base) / unit)
                .collect(),
        )
    }
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Seconds per input, with the inputs shared out among `threads`, each with a worker of its own.
pub fn time<T: Sync, W: FnMut(&T)>(
    threads: usize,
    inputs: &[T],
    worker: impl Fn() -> W + Sync,
) -> f64 {
    let started = Instant::now();
    std::thread::scope(|scope| {
        let mut shares = inputs.chunks(inputs.len().div_ceil(threads));
        let own = shares.next().unwrap();
        for share in shares {
            scope.spawn(|| share.iter().for_each(worker()));
        }
        own.iter().for_each(worker());
    });
    started.elapsed().as_secs_f64() / inputs.len() as f64
}
