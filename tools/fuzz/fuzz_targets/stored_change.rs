#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| tds_fuzz::stored_change(bytes));
