//! Scratch directories, commands and fixtures that the end-to-end tests share.
