//! Containers' logs: files of `TIMESTAMP line`, bounded by keeping one older file beside the current.

use std::{
    fs::{self, File},
    io::{self, BufRead, Read, Seek, SeekFrom, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Duration,
};

use bytes::Bytes;
use futures::{Stream, stream};
use jiff::Timestamp;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};

use crate::step::absent_is_none;

const MAX_FILE_BYTES: u64 = 4 << 20;
const MAX_LINE_BYTES: u64 = 16 << 10;
const TRIM_INTERVAL: Duration = Duration::from_secs(10);
const FOLLOW_INTERVAL: Duration = Duration::from_millis(100);

/// Which part of a log to read, as in `kubectl logs`.
#[derive(Clone, Debug, Default)]
pub struct LogOptions {
    pub follow: bool,
    /// Read the run before the latest restart.
    pub previous: bool,
    pub timestamps: bool,
    pub tail_lines: Option<u64>,
    pub since: Option<Timestamp>,
}

fn older(path: &Path) -> PathBuf {
    path.with_extension("older")
}

pub(crate) fn remove(path: &Path) {
    // Either may be absent, and what is left goes with the Pod's folder.
    _ = fs::remove_file(path);
    _ = fs::remove_file(older(path));
}

/// Copies `output` to the log until it ends.
pub(crate) async fn record(output: impl AsyncRead + Unpin, path: PathBuf) {
    let mut output = BufReader::new(output);
    let mut line = Vec::new();
    let mut log = Log { file: append_to(&path).ok(), path, size: 0 };
    while let Ok(1..) = (&mut output).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await {
        let mut entry = format!("{:.9} ", Timestamp::now()).into_bytes();
        entry.append(&mut line);
        if !entry.ends_with(b"\n") {
            entry.push(b'\n');
        }
        // On a full disk the line is lost. The game must never block on its output.
        _ = log.add(&entry);
    }
}

struct Log {
    path: PathBuf,
    /// `None` while it cannot be created.
    file: Option<File>,
    size: u64,
}

impl Log {
    /// Writes the whole entry or none of it. One that is lost does not count, so it pushes no older one out.
    fn add(&mut self, entry: &[u8]) -> io::Result<()> {
        if self.size + entry.len() as u64 > MAX_FILE_BYTES {
            absent_is_none(fs::rename(&self.path, older(&self.path)))?;
            self.file = None;
            self.size = 0;
        }
        let file = self.file.take().map_or_else(|| append_to(&self.path), Ok)?;
        let file = self.file.insert(file);
        if let Err(error) = file.write_all(entry) {
            // Drops a partial entry. The write's error is the one to report.
            _ = file.set_len(self.size);
            return Err(error);
        }
        self.size += entry.len() as u64;
        Ok(())
    }
}

pub(crate) fn append_to(path: &Path) -> io::Result<File> {
    File::options().create(true).append(true).open(path)
}

/// Bounds a log that a process appends to directly, as a supervisor does to its own.
pub(crate) async fn keep_trimmed(path: PathBuf) {
    loop {
        tokio::time::sleep(TRIM_INTERVAL).await;
        // The next round tries again.
        _ = trim(&path);
    }
}

/// The writer keeps its descriptor, so this file is copied and emptied, not renamed.
fn trim(path: &Path) -> io::Result<()> {
    if fs::metadata(path)?.len() > MAX_FILE_BYTES {
        // On a full disk the copy fails, and emptying the file matters all the more.
        _ = fs::copy(path, older(path));
        append_to(path)?.set_len(0)?;
    }
    Ok(())
}

/// What the end of a log says of why its program ended.
pub(crate) fn excerpt(path: &Path) -> Option<String> {
    const MAX_BYTES: u64 = 256 << 10;
    // A crash report may lie across a rotation. A file that cannot be read has nothing to say.
    let newer = read_end(path, MAX_BYTES).unwrap_or_default();
    let older = read_end(&older(path), MAX_BYTES.saturating_sub(newer.len() as u64)).unwrap_or_default();
    regatta_model::excerpt(&String::from_utf8_lossy(&select(&[older, newer].concat(), &LogOptions::default())))
}

/// The whole entries within the last `max_bytes` of a file.
fn read_end(path: &Path, max_bytes: u64) -> io::Result<Vec<u8>> {
    let mut file = io::BufReader::new(File::open(path)?);
    if let Some(start) = file.get_ref().metadata()?.len().checked_sub(max_bytes + 1) {
        file.seek(SeekFrom::Start(start))?;
        file.skip_until(b'\n')?;
    }
    let mut entries = Vec::new();
    file.read_to_end(&mut entries)?;
    Ok(entries)
}

/// Reads a log. When following, it goes on for as long as `is_running`.
pub(crate) fn read(
    path: PathBuf,
    options: LogOptions,
    is_running: impl Fn() -> bool + Send + 'static,
) -> io::Result<impl Stream<Item = io::Result<Bytes>> + Send> {
    let unread = absent_is_none(fs::read(older(&path)))?.unwrap_or_default();
    // Opened now, since the files move when their Pod goes.
    let file = absent_is_none(File::open(&path))?;
    let reader = Reader { path, options, file, unread };
    Ok(stream::try_unfold(Some((reader, is_running)), async |state| {
        let Some((mut reader, is_running)) = state else { return Ok(None) };
        loop {
            // Asked before the read, so that the last lines are not missed.
            let goes_on = reader.options.follow && is_running();
            let lines = reader.new_lines()?;
            if !lines.is_empty() || !goes_on {
                return Ok(Some((lines.into(), goes_on.then_some((reader, is_running)))));
            }
            tokio::time::sleep(FOLLOW_INTERVAL).await;
        }
    }))
}

struct Reader {
    path: PathBuf,
    options: LogOptions,
    file: Option<File>,
    unread: Vec<u8>,
}

impl Reader {
    fn new_lines(&mut self) -> io::Result<Vec<u8>> {
        let current = absent_is_none(File::open(&self.path))?;
        let inode = |file: &Option<File>| file.as_ref().and_then(|file| file.metadata().ok()).map(|file| file.ino());
        let is_rotated = current.is_some() && inode(&current) != inode(&self.file);
        self.read_to_end()?;
        if is_rotated {
            self.file = current;
            self.read_to_end()?;
        }
        let complete = self.unread.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1);
        let lines = select(self.unread.drain(..complete).as_slice(), &self.options);
        self.options.tail_lines = None;
        Ok(lines)
    }

    fn read_to_end(&mut self) -> io::Result<usize> {
        let Some(file) = &mut self.file else { return Ok(0) };
        // It has been trimmed.
        if file.metadata()?.len() < file.stream_position()? {
            file.rewind()?;
        }
        file.read_to_end(&mut self.unread)
    }
}

fn select(entries: &[u8], options: &LogOptions) -> Vec<u8> {
    let shown = entries.split_inclusive(|byte| *byte == b'\n').filter_map(|entry| {
        let (stamp, line) = entry.split_at(entry.iter().position(|byte| *byte == b' ').map_or(0, |space| space + 1));
        let time = || str::from_utf8(stamp).ok()?.trim_end().parse::<Timestamp>().ok();
        options.since.is_none_or(|since| time() >= Some(since)).then_some(if options.timestamps { entry } else { line })
    });
    let shown: Vec<_> = shown.collect();
    let wanted = options.tail_lines.and_then(|count| usize::try_from(count).ok()).unwrap_or(usize::MAX);
    shown[shown.len().saturating_sub(wanted)..].concat()
}

#[cfg(test)]
mod tests {
    use futures::TryStreamExt;

    use super::*;

    #[test]
    fn options_pick_the_lines_and_their_form() {
        let entries = b"2030-01-01T00:00:01Z one\n2030-01-01T00:00:02Z two words\n2030-01-01T00:00:03Z three\n";
        let text = |options| String::from_utf8(select(entries, &options)).unwrap();
        let since = "2030-01-01T00:00:02Z".parse().ok();
        assert_eq!(text(LogOptions { since, ..Default::default() }), "two words\nthree\n");
        assert_eq!(
            text(LogOptions { tail_lines: Some(1), timestamps: true, ..Default::default() }),
            "2030-01-01T00:00:03Z three\n"
        );
        assert_eq!(text(LogOptions { tail_lines: Some(0), ..Default::default() }), "");
    }

    #[tokio::test]
    async fn a_chatty_game_keeps_its_newest_lines_within_the_bound() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("game.log");
        let output: String =
            (0..10_000).map(|number| format!("{number:01000}\n")).chain(["no newline".into()]).collect();

        record(output.as_bytes(), path.clone()).await;

        let kept: Vec<Bytes> = read(path, LogOptions::default(), || false).unwrap().try_collect().await.unwrap();
        let kept = String::from_utf8(kept.concat()).unwrap();
        assert!(format!("{output}\n").ends_with(&kept));
        assert!((MAX_FILE_BYTES..2 * MAX_FILE_BYTES).contains(&(kept.len() as u64)), "{}", kept.len());
    }

    #[test]
    fn lines_that_cannot_be_written_cost_no_others() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("later/game.log");
        let mut log = Log { path: path.clone(), file: None, size: 0 };

        log.add(&vec![b'x'; MAX_FILE_BYTES as usize]).unwrap_err();
        fs::create_dir(folder.path().join("later")).unwrap();
        log.add(b"kept\n").unwrap();

        assert_eq!((fs::read_to_string(&path).unwrap().as_str(), log.size), ("kept\n", 5));
    }

    #[test]
    fn a_log_that_is_written_directly_is_trimmed_under_its_writer_and_its_follower() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("supervisor.log");
        let mut writer = append_to(&path).unwrap();
        let mut follower = Reader { path: path.clone(), options: Default::default(), file: None, unread: Vec::new() };
        writeln!(writer, "time {}", "x".repeat(MAX_FILE_BYTES as usize)).unwrap();
        follower.new_lines().unwrap();

        trim(&path).unwrap();
        writeln!(writer, "time next").unwrap();
        trim(&path).unwrap();

        assert_eq!(fs::read(&path).unwrap(), b"time next\n");
        assert!(fs::metadata(older(&path)).unwrap().len() > MAX_FILE_BYTES);
        assert_eq!(follower.new_lines().unwrap(), b"next\n");
    }
}
