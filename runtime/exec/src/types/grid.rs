//! The size of a launch.

/// How many workgroups to launch. It converts from a `u32` or an array of two or three.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Grid {
    /// Workgroups along each axis.
    pub groups: [u32; 3],
    /// Threads along each axis of a workgroup. Needed only if the kernel doesn't fix them.
    pub workgroup: Option<[u32; 3]>,
    /// Bytes of shared memory that each workgroup gets on top of what the kernel declares.
    pub shared_bytes: Option<u32>,
}

impl Grid {
    /// Sets the workgroup size.
    #[must_use]
    pub fn with_workgroup(self, size: [u32; 3]) -> Self {
        Self { workgroup: Some(size), ..self }
    }

    /// Gives each workgroup this many bytes of dynamic shared memory (LDS), on top of what the
    /// kernel declares. HIP's `extern __shared__` arrays, an OpenCL kernel's `local` pointer and
    /// Triton's kernels use it. Only AMD GPUs have it.
    #[must_use]
    pub fn with_shared_bytes(self, bytes: u32) -> Self {
        Self { shared_bytes: Some(bytes), ..self }
    }
}

impl From<[u32; 3]> for Grid {
    #[inline]
    fn from(groups: [u32; 3]) -> Self {
        Self { groups, workgroup: None, shared_bytes: None }
    }
}

impl From<[u32; 2]> for Grid {
    #[inline]
    fn from([x, y]: [u32; 2]) -> Self {
        [x, y, 1].into()
    }
}

impl From<u32> for Grid {
    #[inline]
    fn from(x: u32) -> Self {
        [x, 1, 1].into()
    }
}
