//! Compiling and running kernels.
