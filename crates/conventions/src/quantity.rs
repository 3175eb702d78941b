//! Kubernetes' resource quantities, such as `500m` and `1.5Gi`.

/// A quantity in billionths, the finest unit that Kubernetes keeps. Finer values round away from zero.
pub fn nanos(text: &str) -> Option<i128> {
    let (sign, unsigned) = match text.strip_prefix('-') {
        Some(rest) => (-1, rest),
        None => (1, text.strip_prefix('+').unwrap_or(text)),
    };
    let suffix_at = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len());
    let (number, suffix) = unsigned.split_at(suffix_at);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;

    let (power_of_two, power_of_ten) = scale(suffix)?;
    let value = digits.checked_mul(1 << power_of_two)?;
    let shift = i32::from(power_of_ten) + 9 - i32::from(u8::try_from(fraction.len()).ok()?);
    let factor = 10u128.checked_pow(shift.unsigned_abs())?;
    let magnitude = if shift >= 0 { value.checked_mul(factor)? } else { value.div_ceil(factor) };
    Some(sign * i128::try_from(magnitude).ok()?)
}

fn scale(suffix: &str) -> Option<(u8, i8)> {
    const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
    const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
    if let Some((_, power)) = DECIMAL.iter().zip((-9..).step_by(3)).find(|(name, _)| **name == suffix) {
        return Some((0, power));
    }
    if let Some((_, power)) = BINARY.iter().zip((10..).step_by(10)).find(|(name, _)| **name == suffix) {
        return Some((power, 0));
    }
    Some((0, suffix.strip_prefix(['e', 'E'])?.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn spellings_of_one_amount_are_equal() {
        for (left, right) in [("1000m", "1"), ("1.5Gi", "1536Mi"), ("1e3", "1k"), ("+.5", "500m"), ("1E", "1E18")] {
            assert!(nanos(left).is_some(), "{left}");
            assert_eq!(nanos(left), nanos(right), "{left} and {right}");
        }
        assert_eq!(nanos("-50m"), Some(-50_000_000));
        assert_eq!(nanos("0.1n"), Some(1));
    }

    #[test]
    fn other_text_is_no_quantity() {
        for text in ["", ".", "m", "1GB", "1 Gi", "1.2.3", "--1", "1e", "1e999"] {
            assert_eq!(nanos(text), None, "{text}");
        }
    }

    proptest! {
        #[test]
        fn an_amount_is_the_same_in_every_unit(amount in 0..u64::MAX >> 10, step in 0..5usize, zeros in "0{0,3}") {
            let [decimal, binary] = [["n", "u", "m", "", "k", "M"], ["", "Ki", "Mi", "Gi", "Ti", "Pi"]];
            let (whole, thousandths) = (amount / 1000, amount % 1000);
            let expected = Some(i128::from(amount) * 1000i128.pow(step as u32));
            prop_assert_eq!(nanos(&format!("{zeros}{amount}{}", decimal[step])), expected);
            prop_assert_eq!(nanos(&format!("{whole}.{thousandths:03}{zeros}{}", decimal[step + 1])), expected);
            prop_assert_eq!(nanos(&format!("{amount}e{}", step as i32 * 3 - 9)), expected);
            prop_assert_eq!(nanos(&format!("{}{}", amount << 10, binary[step])), nanos(&format!("{amount}{}", binary[step + 1])));
        }

        #[test]
        fn negating_any_text_negates_its_value(text in "[0-9.]{1,45}[a-zEGKMP]{0,2}-?[0-9]{0,3}") {
            prop_assert_eq!(nanos(&format!("-{text}")), nanos(&text).map(|value| -value));
        }
    }
}
