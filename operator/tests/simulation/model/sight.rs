//! What one observer can know of a pod, from the states that it was shown and the order in which they came.

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Verdict {
    Succeeded,
    Failed(i32),
    Lost,
}

#[derive(Clone, Copy, Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "these are independent observations")]
pub struct Sight {
    pub started: bool,
    pub restarts: u32,
    /// Whether the time at which it was taken was shown.
    pub disturbed: bool,
    /// What its timestamps would prove if all clocks agreed.
    pub verdict: Option<Verdict>,
    /// What its timestamps suggest as they are. It is set once its exit is shown.
    pub apparent: Option<Verdict>,
    /// Whether the observer may take it for lost, whatever the verdict.
    pub doubtful: bool,
    /// Whether the observer knew that it was being taken before it was shown any exit.
    pub seen_leaving: bool,
    /// Whether it was gone before its job was shown. There was then no status in which to record it.
    pub too_early: bool,
    /// Whether the observer has stopped serving its kind since, and so need not remember what it was shown.
    pub forgotten: bool,
}

impl Sight {
    /// An exit is judged when it is first shown, and that judgement stands.
    pub fn followed_by(self, later: Self) -> Self {
        let later = Self { forgotten: self.forgotten, ..later };
        if self.apparent.is_some() {
            let Self { verdict, doubtful, seen_leaving, .. } = self;
            return Self { verdict, doubtful, seen_leaving, ..later };
        }
        let seen_leaving = self.seen_leaving || self.disturbed;
        Self { seen_leaving, doubtful: later.doubtful || (seen_leaving && later.apparent.is_some()), ..later }
    }

    /// Every verdict that an observer may reach. A clock that is behind can make an exit on SIGTERM look like a
    /// success, but not to an observer that saw the pod leave first.
    pub fn readings(self) -> Vec<Verdict> {
        let knows_better = self.seen_leaving && !self.forgotten && self.apparent == Some(Verdict::Succeeded);
        let saw_the_exit_first = self.verdict != Some(Verdict::Lost) && !self.doubtful;
        let mut readings = Vec::from_iter(self.verdict);
        if self.doubtful {
            readings.push(Verdict::Lost);
        }
        if !knows_better && !saw_the_exit_first {
            readings.extend(self.apparent);
        }
        readings
    }

    /// Whether the observer must reach this verdict and record it.
    pub fn proves(self, verdict: Verdict) -> bool {
        self.verdict == Some(verdict) && !self.is_excused() && self.readings().iter().all(|it| *it == verdict)
    }

    /// Whether the observer may have had to drop what it was shown.
    pub fn is_excused(self) -> bool {
        self.too_early || self.forgotten
    }
}
