//! A place that the user named for output: checked before the work starts, and never left half written.

use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::fd::{BorrowedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{Access, OFlags};
use tempfile::NamedTempFile;

/// The kernel's own limit.
const MOST_LINKS: usize = 40;

pub struct Destination {
    /// As the user wrote it.
    name: PathBuf,
    kind: Kind,
}

enum Kind {
    /// A regular file, present or not, with links followed.
    File(PathBuf),
    /// A named pipe or a device. It is opened only to write, since a pipe's reader stops at the first close.
    Special(PathBuf),
    /// One of our own descriptors. Opening it again by name would overwrite what the program wrote there.
    Inherited(RawFd, File),
}

impl Destination {
    /// Checks that `path` can be written, and changes nothing. `-` is standard output.
    pub fn prepare(path: &Path) -> Result<Self> {
        let kind = classify(path).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Self { name: path.to_owned(), kind })
    }

    /// A pipe or device, where a second write would add to the first and not replace it.
    pub fn is_stream(&self) -> bool {
        !matches!(self.kind, Kind::File(_))
    }

    pub fn is_stdout(&self) -> bool {
        matches!(self.kind, Kind::Inherited(libc::STDOUT_FILENO, _))
    }

    /// Writing here would replace the file at `path`.
    pub fn replaces(&self, path: &Path) -> bool {
        matches!((&self.kind, follow(path)), (Kind::File(own), Ok(other)) if *own == other)
    }

    pub fn write(&self, bytes: &[u8]) -> Result<()> {
        self.write_with(&|to| to.write_all(bytes))
    }

    /// For content that is large. `content` may be called twice.
    pub fn write_with(&self, content: Content) -> Result<()> {
        let written = match &self.kind {
            Kind::File(path) => replace(path, content).inspect(|()| super::protected::keep_output(path)),
            Kind::Special(path) => OpenOptions::new().write(true).open(path).and_then(|file| fill(&file, content)),
            Kind::Inherited(_, file) => fill(file, content),
        };
        written.with_context(|| format!("cannot write {}", self.name.display()))
    }
}

fn classify(path: &Path) -> Result<Kind> {
    if path == Path::new("-") {
        return inherit(libc::STDOUT_FILENO);
    }
    ensure!(!path.as_os_str().is_empty(), "the file's name is empty");
    let is_folder = path.as_os_str().as_bytes().ends_with(b"/") || path.is_dir();
    ensure!(!is_folder, "it is a folder; name a file in it");
    let path = follow(path)?;
    if let Some(descriptor) = own_descriptor(&path) {
        ensure!(path.is_symlink(), "that descriptor is not open");
        return inherit(descriptor);
    }
    match fs::metadata(&path) {
        Ok(found) => {
            ensure!(!found.file_type().is_socket(), "it is a socket; name a file");
            rustix::fs::access(&path, Access::WRITE_OK).map_err(io::Error::from)?;
            Ok(if found.is_file() { Kind::File(path) } else { Kind::Special(path) })
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => match sibling(&path) {
            Ok(_) => Ok(Kind::File(path)),
            Err(error) => bail!("no file can be made in its folder ({})", error.kind()),
        },
        Err(error) => Err(error.into()),
    }
}

/// Where `path` leads, though nothing may be there yet. It stops at one of our own descriptors.
fn follow(path: &Path) -> Result<PathBuf> {
    let mut path = path::absolute(path)?;
    for _ in 0..MOST_LINKS {
        let (folder, name) = path.parent().zip(path.file_name()).context("it is a folder; name a file in it")?;
        let folder = match folder.canonicalize() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                bail!("the folder {} does not exist; make it first", folder.display())
            }
            found => found?,
        };
        path = folder.join(name);
        match fs::read_link(&path) {
            Ok(target) if own_descriptor(&path).is_none() => path = folder.join(target),
            _ => return Ok(path),
        }
    }
    bail!("its symbolic links form a loop")
}

fn own_descriptor(path: &Path) -> Option<RawFd> {
    let descriptor = path.file_name()?.to_str()?.parse().ok().filter(|descriptor| *descriptor >= 0)?;
    (path.parent()? == Path::new("/proc/self/fd").canonicalize().ok()?).then_some(descriptor)
}

fn inherit(descriptor: RawFd) -> Result<Kind> {
    // SAFETY: the callers know that it is open, and it is borrowed only to be duplicated.
    let own = unsafe { BorrowedFd::borrow_raw(descriptor) }.try_clone_to_owned()?;
    ensure!(rustix::fs::fcntl_getfl(&own)? & OFlags::RWMODE != OFlags::RDONLY, "it is open for reading only");
    Ok(Kind::Inherited(descriptor, own.into()))
}

/// A temporary file beside `path`, with the permissions that the umask gives any new file.
fn sibling(path: &Path) -> io::Result<NamedTempFile> {
    let folder = path.parent().unwrap_or(path);
    tempfile::Builder::new().prefix(".gpualloc-").permissions(Permissions::from_mode(0o666)).tempfile_in(folder)
}

type Content<'a> = &'a dyn Fn(&mut dyn Write) -> io::Result<()>;

fn fill(file: &File, content: Content) -> io::Result<()> {
    let mut buffered = BufWriter::with_capacity(1 << 16, file);
    content(&mut buffered)?;
    buffered.flush()
}

fn replace(path: &Path, content: Content) -> io::Result<()> {
    match replace_by_rename(path, content).map_err(|error| (error.kind(), error)) {
        // A file can be writable and yet not replaceable: in another's folder, or mounted into a container.
        Err((io::ErrorKind::PermissionDenied | io::ErrorKind::ResourceBusy | io::ErrorKind::ReadOnlyFilesystem, _)) => {
            fill(&File::create(path)?, content)
        }
        outcome => outcome.map_err(|(_, error)| error),
    }
}

fn replace_by_rename(path: &Path, content: Content) -> io::Result<()> {
    // Its errors name the temporary file, which means nothing to the user.
    let temporary = sibling(path).map_err(|error| error.kind())?;
    let file = temporary.as_file();
    if let Ok(present) = fs::metadata(path) {
        // Some file systems have no permissions to set.
        let _ = file.set_permissions(present.permissions());
    }
    fill(file, content)?;
    // A network file system may report a full disk only here.
    file.sync_data()?;
    temporary.persist(path)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::symlink;

    use super::*;

    fn refusal(path: &Path) -> String {
        format!("{:#}", Destination::prepare(path).err().unwrap())
    }

    #[test]
    fn preparing_changes_nothing() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("old"), "kept").unwrap();
        for name in ["old", "new"] {
            assert!(!Destination::prepare(&folder.path().join(name)).unwrap().is_stream());
        }
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
        assert_eq!(fs::read(folder.path().join("old")).unwrap(), b"kept");
    }

    #[test]
    fn a_file_is_replaced_whole_through_a_link_and_keeps_its_permissions() {
        let folder = tempfile::tempdir().unwrap();
        let [link, target, plain] = ["link", "target", "plain"].map(|name| folder.path().join(name));
        let mode = |path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
        symlink("target", &link).unwrap();
        let destination = Destination::prepare(&link).unwrap();
        destination.write(b"first").unwrap();
        fs::write(&plain, "").unwrap();
        assert_eq!(mode(&target), mode(&plain));

        fs::set_permissions(&target, Permissions::from_mode(0o640)).unwrap();
        let reader = File::open(&target).unwrap();
        destination.write(b"second").unwrap();
        assert_eq!(io::read_to_string(reader).unwrap(), "first");
        assert_eq!((fs::read(&target).unwrap(), mode(&target)), (b"second".to_vec(), 0o640));
        assert!(link.is_symlink() && destination.replaces(&target) && !destination.replaces(&plain));
    }

    #[test]
    fn a_descriptor_that_leads_to_a_file_is_added_to() {
        let mut log = NamedTempFile::new().unwrap();
        let destination = Destination::prepare(format!("/dev/fd/{}", log.as_raw_fd()).as_ref()).unwrap();
        log.write_all(b"program ").unwrap();
        destination.write(b"report").unwrap();
        assert!(destination.is_stream() && Destination::prepare("/dev/null".as_ref()).unwrap().is_stream());
        assert_eq!(fs::read(log.path()).unwrap(), b"program report");
    }

    #[test]
    fn what_cannot_be_written_is_refused_with_its_cause() {
        let folder = tempfile::tempdir().unwrap();
        symlink("loop", folder.path().join("loop")).unwrap();
        assert!(refusal(folder.path()).contains("is a folder"));
        assert!(refusal(&folder.path().join("new/")).contains("is a folder"));
        assert!(refusal(&folder.path().join("missing/run.json")).contains("does not exist"));
        assert!(refusal(&folder.path().join("loop")).contains("form a loop"));
        assert!(refusal(&folder.path().join("n".repeat(300))).contains("too long"));
        assert!(refusal("/proc/run.json".as_ref()).contains("no file can be made"));
        assert!(refusal("/dev/fd/999999".as_ref()).contains("not open"));
    }
}
