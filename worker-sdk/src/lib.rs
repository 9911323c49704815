//! Run tasks from tds.
