//! Symbols as their language writes them.
#![forbid(unsafe_code)]

use std::borrow::Cow;

/// The Rust or C++ name for `symbol`, without the suffixes of compiler-made copies.
pub fn demangle(symbol: &str) -> Cow<'_, str> {
    let symbol = symbol.split_once("@GLIBC").map_or(symbol, |(name, _)| name.trim_end_matches('@'));
    if !symbol.starts_with("_Z") && !symbol.starts_with("_R") {
        return without_copy_suffix(symbol).into();
    }
    let plain = without_copy_suffix(symbol.split('@').next().unwrap_or(symbol));
    if let Ok(rust) = rustc_demangle::try_demangle(plain) {
        return format!("{rust:#}").into();
    }
    // The templates of GPU libraries nest more deeply than the defaults allow.
    let parsing = cpp_demangle::ParseOptions::default().recursion_limit(256);
    let printing = cpp_demangle::DemangleOptions::new().no_return_type().recursion_limit(512);
    let parsed = cpp_demangle::Symbol::new_with_options(plain, &parsing).ok();
    parsed
        .and_then(|name| name.demangle_with_options(&printing).ok())
        .map_or(plain.into(), Cow::Owned)
}

fn without_copy_suffix(symbol: &str) -> &str {
    const COPIES: [&str; 8] =
        ["cold", "constprop", "isra", "part", "llvm", "lto_priv", "__uniq", "localalias"];
    let is_suffix = |at: &usize| {
        let word = symbol[at + 1..].split('.').next().unwrap_or_default();
        COPIES.contains(&word) && !symbol[..*at].ends_with('.')
    };
    &symbol[..symbol.match_indices('.').map(|(at, _)| at).find(is_suffix).unwrap_or(symbol.len())]
}

#[cfg(test)]
mod tests {
    use super::demangle;

    #[test]
    fn names_read_as_in_their_language() {
        for (symbol, name) in [
            ("main", "main"),
            ("burn.constprop.0.isra.0", "burn"),
            ("memcpy@@GLIBC_2.14", "memcpy"),
            ("main.partition", "main.partition"),
            ("_Z5copykPK6float4PS_m", "copyk(float4 const*, float4*, unsigned long)"),
            ("_ZN2ns4workIiEEvT_.cold", "ns::work<int>(int)"),
            ("_ZN4core3fmt5write17h0123456789abcdefE.llvm.123", "core::fmt::write"),
            ("_RNvCs1234_7mycrate3run", "mycrate::run"),
            ("_Znot", "_Znot"),
        ] {
            assert_eq!(demangle(symbol), name);
        }
    }
}
