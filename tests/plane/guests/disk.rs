//! Writes the guests' second disk, which has what differs between runs: programs, credentials and images.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

use super::{
    super::{Plane, access::GUEST_USERS},
    API_ADDRESSES, API_PORT, Image,
};

/// Returns the path of the disk. `cache` is the directory that `fetch.sh` has filled.
pub fn write(plane: &Plane, cache: &Path, images: &[Image]) -> Result<PathBuf> {
    let (files, disk) = (plane.dir().join("guest-files"), plane.dir().join("guest-files.img"));
    fs::create_dir_all(files.join("images"))?;
    fs::copy(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/plane/guests/node.sh"), files.join("node.sh"))?;
    for program in ["kubelet", "kube-proxy"] {
        fs::copy(plane.bin.join(program), files.join(program)).with_context(|| format!("copying {program}"))?;
    }
    for (user, _) in GUEST_USERS {
        let kubeconfig = plane.access.kubeconfig_for(user, &format!("https://{}:{API_PORT}", API_ADDRESSES[0]));
        fs::write(files.join(format!("{}.kubeconfig", user.rsplit(':').next().unwrap_or(user))), kubeconfig)?;
    }

    let busybox = cache.join("host/bin/busybox");
    let standard = [
        Image { names: &["localhost/pause:1"], program: &busybox, arguments: &["sleep", "2147483647"] },
        Image { names: &["localhost/busybox:1"], program: &busybox, arguments: &[] },
    ];
    for (number, Image { names, program, arguments }) in standard.iter().chain(images).enumerate() {
        let archive = files.join(format!("images/{number}.tar"));
        let (archive, program, names) = (archive.to_string_lossy(), program.to_string_lossy(), names.join(" "));
        plane.programs().run_script("guests/image.sh", &[&[&*archive, &program, &names], *arguments].concat())?;
    }

    let mut mke2fs = Command::new("/sbin/mke2fs");
    let output =
        mke2fs.args(["-q", "-t", "ext4", "-O", "^has_journal", "-d"]).args([&files, &disk]).arg("2G").output()?;
    ensure!(output.status.success(), "{output:?}");
    fs::remove_dir_all(files)?;
    Ok(disk)
}
