//! The build systems that `init` knows.

use std::path::Path;

/// A build system.
#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum System {
    #[value(name = "cmake")]
    CMake,
    Meson,
    Make,
}

impl System {
    /// The system of the source at `root`. A Makefile comes last, as it often only calls another.
    pub fn of(root: &Path) -> Option<Self> {
        [
            (Self::CMake, &["CMakeLists.txt"][..]),
            (Self::Meson, &["meson.build"]),
            (Self::Make, &["configure", "GNUmakefile", "Makefile", "makefile"]),
        ]
        .into_iter()
        .find(|(_, files)| files.iter().any(|file| root.join(file).is_file()))
        .map(|(system, _)| system)
    }

    /// The carried image that has its tools.
    pub fn image(self) -> &'static str {
        match self {
            Self::CMake | Self::Make => "debian-12",
            Self::Meson => "debian-12-meson",
        }
    }

    /// The variable that gives what it links a search path relative to itself, as a TOML key.
    pub fn search_path(self) -> &'static str {
        match self {
            // The linker reads this itself, so no Makefile or shell gets to expand the dollars.
            Self::CMake | Self::Make => "LD_RUN_PATH = '$ORIGIN:$ORIGIN/../lib'",
            // Meson passes a search path of its own, which would override that variable. On
            // installing it removes its own, and the last slash keeps ours from being taken for it.
            Self::Meson => "LDFLAGS = '-Wl,-rpath,$ORIGIN/../lib/'",
        }
    }

    /// The steps that install the project under `../root/usr`, as items of a TOML array.
    pub fn steps(self) -> &'static str {
        match self {
            Self::CMake => {
                r#"    """cmake -S . -B ../obj -G Ninja -DCMAKE_BUILD_TYPE=Release -DCMAKE_SKIP_RPATH=ON \
        -DCMAKE_INSTALL_PREFIX=/usr -DCMAKE_INSTALL_LIBDIR=lib \
        -DBUILD_SHARED_LIBS=ON -DBUILD_TESTING=OFF""",
    'cmake --build ../obj --parallel "$JOBS"',
    'DESTDIR="$PWD/../root" cmake --install ../obj',"#
            }
            Self::Meson => {
                r#"    """meson setup ../obj --buildtype=release --default-library=shared --wrap-mode=nodownload \
        --prefix=/usr --libdir=lib""",
    'meson compile -C ../obj --jobs "$JOBS"',
    'meson install -C ../obj --destdir "$PWD/../root"',"#
            }
            Self::Make => {
                r#"    'if [ -f configure ]; then ./configure --prefix=/usr --libdir=/usr/lib; fi',
    'make -j "$JOBS" PREFIX=/usr prefix=/usr',
    'make install PREFIX=/usr prefix=/usr DESTDIR="$PWD/../root"',"#
            }
        }
    }
}
