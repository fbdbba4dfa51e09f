//! Options that take a time: a duration such as `5s`, or a bare number in the option's own unit.

use std::time::Duration;

/// Parses a duration that has a unit.
pub fn with_unit(text: &str) -> Option<Duration> {
    // Retention has its days and years in capitals.
    humantime::parse_duration(&text.replace('D', "d").replace('Y', "y")).ok()
}

/// A bare number is seconds.
pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    let bare = text.parse().ok().map(Duration::from_secs);
    bare.or_else(|| with_unit(text)).ok_or("expected a number of seconds, or a duration such as 500ms, 5s or 2m")
}

/// The same, for an option that counts in seconds from one.
pub fn whole_seconds(text: &str) -> Result<u32, &'static str> {
    let whole = Some(seconds(text)?).filter(|time| time.subsec_nanos() == 0 && !time.is_zero());
    whole.ok_or("expected whole seconds, and at least one")?.as_secs().try_into().map_err(|_| "it is too long")
}

/// A bare number is milliseconds.
pub fn milliseconds<T: TryFrom<u128>>(text: &str) -> Result<T, &'static str> {
    let bare = text.parse().ok().map(Duration::from_millis);
    let whole = bare.or_else(|| with_unit(text)).filter(|time| time.subsec_nanos().is_multiple_of(1_000_000));
    let whole = whole.ok_or("expected a number of milliseconds, or a duration such as 500ms, 5s or 2m")?;
    whole.as_millis().try_into().map_err(|_| "it is too long")
}

/// A stream's `x-max-age`, which has one number and one letter. Other durations become seconds, and anything else is
/// for the broker to judge.
pub fn retention_age(text: String) -> String {
    let number = text.strip_suffix(['Y', 'M', 'D', 'h', 'm', 's']);
    match with_unit(&text) {
        Some(age) if number.is_none_or(|number| number.parse::<u64>().is_err()) && age.subsec_nanos() == 0 => {
            format!("{}s", age.as_secs())
        }
        _ => text,
    }
}

/// An age for a table, in its two largest units, such as `3m07s`.
pub fn short(age: Duration) -> String {
    match age.as_secs() {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds @ ..86_400 => format!("{}h{:02}m", seconds / 3600, seconds % 3600 / 60),
        seconds => format!("{}d{:02}h", seconds / 86_400, seconds % 86_400 / 3600),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bare_number_is_in_the_unit_of_its_option() {
        assert_eq!(["5", "5s", "5000ms"].map(seconds), [Ok(Duration::from_secs(5)); 3]);
        assert_eq!(["90000", "90s", "1m 30s"].map(milliseconds::<u64>), [Ok(90_000); 3]);
        assert_eq!(["120", "2m"].map(whole_seconds), [Ok(120); 2]);
    }

    #[test]
    fn a_time_that_its_option_cannot_hold_is_refused_and_not_rounded() {
        for text in ["1500us", "66s", "-1", "", "soon"] {
            assert!(milliseconds::<u16>(text).is_err(), "{text}");
        }
        for text in ["0", "1500ms", "200y"] {
            assert!(whole_seconds(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_retention_age_is_rewritten_only_if_the_broker_would_not_take_it() {
        let ages = ["7D", "1M", "2d", "1h30m", "a week"].map(|text| retention_age(text.into()));
        assert_eq!(ages, ["7D", "1M", "172800s", "5400s", "a week"]);
    }

    #[test]
    fn an_age_is_shown_in_its_two_largest_units() {
        let ages = [0, 59, 187, 3660, 90_000].map(|seconds| short(Duration::from_secs(seconds)));
        assert_eq!(ages, ["0s", "59s", "3m07s", "1h01m", "1d01h"]);
    }
}
