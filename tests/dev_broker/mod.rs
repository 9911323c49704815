//! The throwaway broker itself.

mod control;
mod owner;
