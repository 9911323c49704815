//! The names, records and broker access that the parts of tds share.
