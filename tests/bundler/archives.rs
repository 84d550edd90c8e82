//! Source archives as other programs make them. GNU tar and unzip say what each must unpack to.

use std::io::Write;

use hrx_test_support::Run;

use crate::fixture::{Ended, Project};

/// A project that ships its source, the file `in`, as it finds it. `top/` is there to be packed.
fn project() -> Project {
    let project = Project::new();
    project.only_step("cp -a . \"$OUT/seen\"", "");
    project.edit("recipe.toml", "path = \"greeter\"", "path = \"in\"");
    project.sh("mkdir -p top/deep; cd top; echo text >deep/é; echo run >tool; chmod +x tool
        ln -s tool link; ln tool hard
        for at in $(seq 1 2 80); do echo $at | dd of=holes bs=8K seek=$at status=none; done
        truncate -s 1M holes");
    project
}

/// Packs with `pack`, and compares the build's view with what `unpack` gives.
fn agrees(project: &Project, pack: &str, unpack: &str) {
    project
        .sh(&format!("rm -rf in in.zip oracle; {pack}; mkdir oracle; cd oracle; {unpack} ../in"));
    project.build().ok();
    project.sh("diff -r --no-dereference oracle/top stage/seen; test -x stage/seen/tool");
}

#[test]
fn tar_files_unpack_as_gnu_tar_unpacks_them() {
    let project = project();
    for options in [
        "--format=v7",
        "--format=gnu --sparse --label=volume",
        "--format=posix --sparse-version=0.0",
        "--format=posix --sparse-version=0.1",
        "--format=posix --sparse-version=1.0 --pax-option=comment=global",
        "--incremental",
        "-I 'xz --format=lzma'",
        "--lzip",
        "-I pzstd",
    ] {
        let unpack = if options.starts_with("-I") { options } else { "" };
        agrees(&project, &format!("tar -cf in {options} top"), &format!("tar {unpack} -xf"));
    }
    agrees(&project, "touch ._top; tar -cf in ._top top top/tool", "tar -xf");
    for compress in ["z", "j"] {
        agrees(&project, &format!("tar -c{compress}f in top; truncate -s +300 in"), "tar -xf");
    }
}

#[test]
fn a_wrong_or_missing_checksum_after_the_tar_is_noticed() {
    let project = project();
    for harm in ["truncate -s -4 in", "truncate -s -8 in; printf 12345678 >>in"] {
        project.sh(&format!("tar -czf in top; {harm}"));
        project.build().fails(&["cannot unpack"]);
    }
}

#[test]
fn zip_files_unpack_as_unzip_unpacks_them() {
    let project = project();
    for options in ["-0", "-Z bzip2 --no-dir-entries", "-fz"] {
        let pack = format!("zip -qry in.zip top {options}; mv in.zip in");
        agrees(&project, &pack, "LC_ALL=C.UTF-8 unzip -q");
    }
    project.edit("recipe.toml", "\"in\"", "\"in.zip\"");
    project.sh("echo '#!/bin/sh' | cat - in >in.zip");
    project.build().ok();
    project.sh("test -x stage/seen/tool");
    project.edit("recipe.toml", "\"in.zip\"", "\"in\"");
    let python = |name: &str| {
        let script =
            format!("import zipfile; zipfile.ZipFile('in', 'w').writestr({name}, 'payload')");
        project.program("/usr/bin/python3").args(["-c", &script]).ok();
    };
    python(r"'top\\from\\windows'");
    project.build().ok();
    assert_eq!(project.read("stage/seen/from/windows"), "payload");
    project.sh("sed -i s/payload/damaged/ in");
    project.build().fails(&["top/from/windows", "checksum"]);
    python("'../out'");
    project.build().fails(&["leads out of the archive"]);
}

#[test]
fn an_archive_stays_packed_for_a_recipe_that_opens_it_itself() {
    let project = project();
    project.sh("zip -qr top.zip top; tar -cf in top");
    project.edit("recipe.toml", "path = \"in\"", "path = \"in\"\nunpack = false");
    project.build().ok();
    assert_eq!(project.digest("stage/seen/in"), project.digest("in"));
    project.only_step("python3 -m zipfile -e top.zip \"$OUT\"", "");
    project.edit("recipe.toml", "path = \"greeter\"", "path = \"top.zip\"");
    project.build().ok();
    assert_eq!(project.read("stage/top/tool"), "run\n");
}

#[test]
fn a_huge_name_or_a_huge_hole_is_refused_before_it_is_read() {
    let project = project();
    for kind in [tar::EntryType::GNULongName, tar::EntryType::XHeader] {
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(kind);
        header.set_size(1 << 30);
        header.set_cksum();
        let mut bytes = zstd::encode_all(&header.as_bytes()[..], 1).unwrap();
        let frame = zstd::encode_all(&vec![b'a'; 1 << 20][..], 1).unwrap();
        (0..1024).for_each(|_| bytes.write_all(&frame).unwrap());
        project.write("in", bytes);
        project.build().fails(&["headers pass the limit of 4 MiB"]);
    }
    project.sh("truncate -s 65G top/holes; tar --format=posix --sparse -cf in top");
    project.build().fails(&["limit of 64 GiB"]);
}

#[test]
fn a_build_that_installs_only_a_static_library_is_told_so() {
    let project = Project::new();
    project.only_step("install -D greeter.c \"$OUT/lib/libgreeter.a\"", "");
    project.edit("recipe.toml", "[\"*\"]", "[\"lib/*.so*\"]");
    project.build().fails(&["only the static lib/libgreeter.a", "--enable-shared"]);
}
