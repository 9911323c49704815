#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| tds_fuzz::exec_report(bytes));
