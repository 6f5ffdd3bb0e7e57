//! Gets the real cuDNN's answers, and keeps them in a file for later runs.

use std::collections::HashMap;
use std::env;
use std::fs::{self, OpenOptions};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{LazyLock, Mutex};

use gpualloc_sim_cudnn::{ANSWERER, ANSWERER_VARIABLE, Answer, Descriptor, FILE_PREFIX, FOLDER_VARIABLE, Question};
use gpualloc_sim_machine::own_path;

use super::{card, installed};
use crate::behaviours::lock;

/// A forked child cannot use CUDA, so it never asks through its parent's connection.
static ANSWERS: LazyLock<Mutex<Option<Answers>>> = LazyLock::new(|| Mutex::new(Answers::open()));

pub fn ask(heuristics: &Descriptor, place: Option<usize>) -> Answer {
    lock(&ANSWERS).as_mut().map_or(Answer::Unknown, |answers| answers.get(heuristics, place))
}

struct Answers {
    card: String,
    cudnn: PathBuf,
    ours: PathBuf,
    /// It has a line of JSON for each question's hash and its answer.
    file: PathBuf,
    known: HashMap<u64, Answer>,
    answerer: Option<BufReader<UnixStream>>,
}

impl Answers {
    fn open() -> Option<Self> {
        let ours = own_path()?.parent()?.to_owned();
        let (cudnn, card) = (installed::find(&ours)?, card::describe());
        let changed_at = fs::metadata(&cudnn).ok()?.modified().ok();
        let name = format!("{FILE_PREFIX}{:016x}", hash((&ours, &cudnn, changed_at, &card)));
        let file = Path::new(&env::var_os(FOLDER_VARIABLE)?).join(name);
        let lines = fs::read_to_string(&file).unwrap_or_default();
        let known = lines.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
        Some(Self { card, cudnn, ours, file, known, answerer: None })
    }

    fn get(&mut self, heuristics: &Descriptor, place: Option<usize>) -> Answer {
        let key = hash((heuristics, place));
        if let Some(answer) = self.known.get(&key) {
            return answer.clone();
        }
        let answer = self.ask(&Question { card: self.card.clone(), heuristics: heuristics.clone(), place });
        if let Ok(answer) = &answer {
            let _ = self.save(key, answer);
        }
        self.known.entry(key).or_insert(answer.unwrap_or(Answer::Unknown)).clone()
    }

    /// After a failure, the next question starts another answerer.
    fn ask(&mut self, question: &Question) -> io::Result<Answer> {
        let (mut answerer, mut line) = (self.answerer.take().map_or_else(|| self.start(), Ok)?, String::new());
        answerer.get_mut().write_all((serde_json::to_string(question)? + "\n").as_bytes())?;
        answerer.read_line(&mut line)?;
        let answer = serde_json::from_str(&line)?;
        self.answerer = Some(answerer);
        Ok(answer)
    }

    fn start(&self) -> io::Result<BufReader<UnixStream>> {
        let (near, far) = UnixStream::pair()?;
        let mut command = Command::new(env::var_os(ANSWERER_VARIABLE).ok_or(io::ErrorKind::NotFound)?);
        command.arg0(ANSWERER).arg(self.ours.join("libcuda.so.1")).arg(&self.cudnn).env_clear();
        command.env("LD_LIBRARY_PATH", env::join_paths(installed::search_path(&self.ours)).map_err(io::Error::other)?);
        command.stdin(OwnedFd::from(far.try_clone()?)).stdout(OwnedFd::from(far)).stderr(Stdio::null());
        // It leaves its work to a child at once. The program may have reaped it first.
        let _ = command.spawn()?.wait();
        Ok(BufReader::new(near))
    }

    /// In one write, since several ranks share the file.
    fn save(&self, key: u64, answer: &Answer) -> io::Result<()> {
        let line = serde_json::to_string(&(key, answer))? + "\n";
        OpenOptions::new().create(true).append(true).open(&self.file)?.write_all(line.as_bytes())
    }
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
