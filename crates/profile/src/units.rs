//! Numbers and names as people read them.

use std::borrow::Cow;

use emberline_capture::Unit;

/// Three significant digits and a unit, such as `1.25 ms`.
pub fn duration(nanoseconds: u64) -> String {
    scaled(nanoseconds as f64, 1000.0, &["ns", "µs", "ms", "s"])
}

/// Three significant digits and a binary unit, such as `1.25 MiB`.
pub fn bytes(bytes: u64) -> String {
    scaled(bytes as f64, 1024.0, &["B", "KiB", "MiB", "GiB", "TiB"])
}

/// With commas between thousands.
pub fn count(count: u64) -> String {
    let digits = count.to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    groups.collect::<Vec<_>>().join(",")
}

/// `part` of `whole` with one decimal, such as `12.5%`.
pub fn percent(part: u64, whole: u64) -> String {
    format!("{:.1}%", 100.0 * part as f64 / whole.max(1) as f64)
}

/// In the manner that suits `unit`.
pub fn quantity(value: f64, unit: Unit) -> String {
    match unit {
        Unit::Count if value.fract() != 0.0 && value < 100.0 => format!("{value:.2}"),
        Unit::Count => count(value.round() as u64),
        Unit::Nanoseconds => duration(value as u64),
        Unit::Bytes => bytes(value as u64),
        Unit::BytesPerSecond => scaled(value, 1000.0, &["B/s", "kB/s", "MB/s", "GB/s", "TB/s"]),
        Unit::Percent => format!("{value:.1}%"),
    }
}

fn scaled(mut value: f64, step: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value >= step - 0.5 && unit + 1 < units.len() {
        (value, unit) = (value / step, unit + 1);
    }
    let decimals = if unit == 0 || value >= 99.95 {
        0
    } else if value >= 9.995 {
        1
    } else {
        2
    };
    format!("{value:.decimals$} {}", units[unit])
}

/// `name` in at most `width` characters. Parameters go first, then the contents of template
/// brackets from the deepest outwards, and last the middle.
pub fn short_name(name: &str, width: usize) -> Cow<'_, str> {
    let fits = |text: &str| text.len() <= width || text.chars().count() <= width;
    if fits(name) {
        return name.into();
    }
    let name = name.replace("(anonymous namespace)::", "");
    let name = name.strip_prefix("void ").unwrap_or(&name);
    let mut shorter = String::new();
    for most_depth in (0..4).rev() {
        shorter = without_nesting(name, most_depth);
        if fits(&shorter) {
            return shorter.into();
        }
    }
    let characters: Vec<char> = shorter.chars().collect();
    let (head, tail) = (width / 3, width.saturating_sub(width / 3 + 1));
    characters[..head]
        .iter()
        .chain(&['…'])
        .chain(&characters[characters.len() - tail..])
        .copied()
        .collect()
}

fn without_nesting(name: &str, most_depth: usize) -> String {
    let (mut text, mut angles, mut parentheses) = (String::new(), 0usize, 0usize);
    for character in name.chars() {
        let was_shown = angles <= most_depth && parentheses == 0;
        match character {
            '<' if parentheses == 0 => angles += 1,
            '>' if parentheses == 0 => angles = angles.saturating_sub(1),
            // A Python frame has its file after a space, and that is no list of parameters.
            '(' if parentheses > 0 || !text.ends_with(' ') => parentheses += 1,
            ')' => parentheses = parentheses.saturating_sub(1),
            _ => {}
        }
        match (was_shown, angles <= most_depth && parentheses == 0) {
            (true, false) => text.extend([character, '…']),
            (false, false) => {}
            (_, true) => text.push(character),
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_have_three_digits() {
        let durations =
            [7, 999, 1000, 12_345, 999_999, 1_441_000_000, 7_200_000_000_000].map(duration);
        assert_eq!(
            durations,
            ["7 ns", "999 ns", "1.00 µs", "12.3 µs", "1.00 ms", "1.44 s", "7200 s"]
        );
        assert_eq!([1023, 1536, 1 << 30].map(bytes), ["1023 B", "1.50 KiB", "1.00 GiB"]);
        assert_eq!([0, 999, 1000, 1234567].map(count), ["0", "999", "1,000", "1,234,567"]);
    }

    #[test]
    fn long_templates_lose_their_insides_first() {
        let name =
            "at::native::kernel<4, at::Add<float, std::array<char*, 3>>>(int, at::Add<float>)";
        assert_eq!(short_name(name, 100), name);
        assert_eq!(short_name(name, 50), "at::native::kernel<4, at::Add<…>>(…)");
        assert_eq!(short_name(name, 30), "at::native::kernel<…>(…)");
        assert_eq!(short_name(name, 18), "at::na…ernel<…>(…)");
    }
}
