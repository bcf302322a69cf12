//! How the benchmarks of calls report their times.

use std::time::Duration;

/// Prints the times, and returns their median in milliseconds.
pub fn report(what: &str, mut times: Vec<Duration>) -> f64 {
    times.sort();
    let [p50, p99, most] = [50, 99, 100].map(|rank| times[(times.len() * rank).div_ceil(100) - 1].as_secs_f64() * 1e3);
    println!("{what:<48} p50 {p50:>6.2} ms   p99 {p99:>6.2} ms   (at most {most:.2}, {} calls)", times.len());
    p50
}
