//! How long a match lasted.

use jiff::SignedDuration;

use super::numbers::{Numbers, is_number};

/// In seconds. `unit` is what a plain number counts.
pub(super) fn read(cell: &str, unit: f64, numbers: &mut Numbers) -> Result<f64, String> {
    let seconds = if is_number(cell) {
        numbers.read(cell)? * unit
    } else if cell.matches(':').count() == 1 {
        return Err("may be minutes and seconds, or hours and minutes; write it as H:MM:SS".into());
    } else {
        let duration = cell.parse::<SignedDuration>();
        duration.map_err(|_| "is not seconds, H:MM:SS or a duration such as 12m")?.as_secs_f64()
    };
    if seconds < 0.0 { Err("is negative".into()) } else { Ok(seconds) }
}
