//! Keeps names from users' programs as plain text, wherever they are shown.

use std::borrow::Cow;

/// Whether a terminal would act on the character, or XML refuse it.
fn is_active(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
}

/// `text` with control characters written out, as in `\n` and `\u{1b}`.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_active) {
        return text.into();
    }
    let escaped = text.chars().map(|character| {
        if is_active(character) {
            character.escape_default().collect()
        } else {
            String::from(character)
        }
    });
    escaped.collect()
}

/// [`printable`] text that a spreadsheet will not take for a formula.
pub fn spreadsheet_cell(text: &str) -> Cow<'_, str> {
    let text = printable(text);
    if text.trim_start().starts_with(['=', '+', '-', '@']) {
        format!("'{text}").into()
    } else {
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_stay_text() {
        assert_eq!(printable("näme<T>"), "näme<T>");
        assert_eq!(printable("a\x1b[2J\nb\u{202e}"), r"a\u{1b}[2J\nb\u{202e}");
        assert_eq!(spreadsheet_cell(" =cmd()"), "' =cmd()");
    }
}
