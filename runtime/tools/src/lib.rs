//! What only the commands of hrx need. It is versioned in lockstep with them, and may change in
//! any release.

pub mod corpus;
pub mod layout;
pub mod logger;
pub mod manual;
pub mod npy;
pub mod random;
pub mod terminal;
pub mod watchdog;
pub mod words;
