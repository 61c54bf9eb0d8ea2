//! The page: the committed bundle, around the answers that come with it.

use std::fmt::Display;
use std::io::Write;

use anyhow::Result;

use super::secret;

const SCRIPT: &str = include_str!("../../../../../viewer/dist/viewer.js");
const STYLE: &str = include_str!("../../../../../viewer/dist/viewer.css");

/// Only our own script and style may run, and nothing may be fetched but from `connect`.
pub fn write(output: &mut dyn Write, connect: &str, answers: impl Display) -> Result<()> {
    let nonce = secret()?;
    Ok(write!(
        output,
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; base-uri 'none'; img-src data:; connect-src '{connect}'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Emberline</title>
<link rel="icon" href="data:image/svg+xml,%3Csvg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 8 8'%3E%3Cpath fill='%23e8590c' d='M0 6h8v2H0zM1 3h5v2H1zM2 0h2v2H2z'/%3E%3C/svg%3E">
<style nonce="{nonce}">{STYLE}</style>
<body>
<noscript>This page needs JavaScript.</noscript>
<script type="application/json" id="answers">{answers}</script>
<script nonce="{nonce}">{SCRIPT}</script>
"#
    )?)
}

pub fn served() -> Result<String> {
    let mut page = Vec::new();
    write(&mut page, "self", "null")?;
    Ok(String::from_utf8(page)?)
}
