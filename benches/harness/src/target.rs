//! Targets, and whether a row's figures meet them.

use std::fmt;

use crate::{
    engine::Engine,
    statistics::{Measure, Samples},
};

/// Koel's median is to be `factor` times better than that of every rival.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    /// The figure that is compared.
    pub measure: Measure,
    /// The least lead that meets the target. With no rivals, the most that any run may measure.
    pub factor: f64,
    /// Whom Koel is compared with.
    pub rivals: &'static [Engine],
    /// Whether the lead counts only if each of Koel's runs completed a checkpoint.
    pub needs_checkpoints: bool,
}

/// Whether a target was reached.
#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    /// Every rival ran, and Koel leads each by enough.
    Met,
    /// Koel's lead over some rival is too small.
    Missed,
    /// Nothing was missed, but these engines did not run.
    NotJudged(Vec<Engine>),
    /// The lead is enough, but one of Koel's runs lacks the checkpoints that it was to pay for.
    NoCheckpoint,
}

impl Target {
    /// A lead of `factor` in `measure` over each of `rivals`.
    pub fn new(measure: Measure, factor: f64, rivals: &'static [Engine]) -> Self {
        Self { measure, factor, rivals, needs_checkpoints: false }
    }

    /// No more than `most` of `measure`, in every run.
    pub fn limit(measure: Measure, most: f64) -> Self {
        Self::new(measure, most, &[])
    }

    /// The same lead, in runs that each complete a checkpoint.
    pub fn with_checkpoints(self) -> Self {
        Self { needs_checkpoints: true, ..self }
    }

    /// The best rival that ran, and Koel's lead over it.
    pub fn closest(&self, samples: &Samples) -> Option<(Engine, f64)> {
        let rivals = self.rivals.iter();
        rivals
            .filter_map(|&rival| Some((rival, samples.lead(rival, self.measure)?)))
            .min_by(|a, b| a.1.total_cmp(&b.1))
    }

    /// Judges by the exact lead, not the rounded one in the table.
    pub fn judge(&self, samples: &Samples) -> Verdict {
        let needed = [Engine::Koel].into_iter().chain(self.rivals.iter().copied());
        let absent: Vec<_> =
            needed.filter(|&engine| samples.summary(engine, self.measure).is_none()).collect();
        let checkpoints = samples.summary(Engine::Koel, Measure::Checkpoints);
        let took_none = checkpoints.is_some_and(|checkpoints| checkpoints.min == 0.0);
        let own = samples.summary(Engine::Koel, self.measure).filter(|_| self.rivals.is_empty());
        match self.closest(samples) {
            None if own.is_some_and(|own| own.max > self.factor) => Verdict::Missed,
            Some((_, lead)) if lead < self.factor => Verdict::Missed,
            _ if self.needs_checkpoints && took_none => Verdict::NoCheckpoint,
            _ if absent.is_empty() => Verdict::Met,
            _ => Verdict::NotJudged(absent),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { measure, factor, rivals, .. } = *self;
        let whose = match rivals {
            [] if factor == 0.0 => return write!(f, "no {measure} in any run"),
            [] => return write!(f, "{measure} within {factor} {} in every run", measure.unit()),
            [Engine::Baseline] => "Koel's own without".into(),
            [rival] => format!("{rival}'s"),
            _ => "the best peer's".into(),
        };
        match (measure.more_is_better(), factor == 1.0) {
            (true, true) => write!(f, "{measure} at least {whose}"),
            (true, false) => write!(f, "{measure} at least {factor} × {whose}"),
            (false, true) => write!(f, "{measure} at most {whose}"),
            (false, false) => write!(f, "{measure} at most 1/{factor} of {whose}"),
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Met => f.write_str("met"),
            Self::Missed => f.write_str("**missed**"),
            Self::NoCheckpoint => f.write_str("not judged: a run completed no checkpoint"),
            Self::NotJudged(absent) => {
                let names: Vec<_> = absent.iter().map(Engine::to_string).collect();
                write!(f, "not judged: {} not run", names.join(", "))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        engine::Engine::{Baseline, Flink, Koel, Renoir, Timely},
        statistics::Sample,
    };

    fn twice_the_rate(runs: &[(Engine, f64)]) -> Verdict {
        Target::new(Measure::Rate, 2.0, &[Timely, Renoir]).judge(&Samples::of(runs))
    }

    #[test]
    fn the_fastest_rival_decides() {
        assert_eq!(twice_the_rate(&[(Koel, 20.0), (Timely, 5.0), (Renoir, 10.0)]), Verdict::Met);
        assert_eq!(
            twice_the_rate(&[(Koel, 19.999), (Timely, 5.0), (Renoir, 10.0)]),
            Verdict::Missed
        );
    }

    #[test]
    fn an_absent_engine_never_helps() {
        assert_eq!(
            twice_the_rate(&[(Koel, 20.0), (Timely, 5.0)]),
            Verdict::NotJudged(vec![Renoir])
        );
        assert_eq!(twice_the_rate(&[(Koel, 6.0), (Timely, 5.0)]), Verdict::Missed);
        assert_eq!(twice_the_rate(&[(Timely, 5.0), (Renoir, 5.0)]), Verdict::NotJudged(vec![Koel]));
    }

    #[test]
    fn a_run_without_a_checkpoint_never_helps() {
        let target = Target::new(Measure::Rate, 0.9, &[Baseline]).with_checkpoints();
        let judge = |rate, counts: [u32; 3]| {
            let mut samples = Samples::of(&[(Baseline, 10.0)]);
            for checkpoints in counts {
                samples.add(Koel, Sample { rate, checkpoints, ..Sample::default() });
            }
            target.judge(&samples)
        };
        assert_eq!(judge(9.5e6, [9, 1, 9]), Verdict::Met);
        assert_eq!(judge(9.5e6, [9, 0, 9]), Verdict::NoCheckpoint);
        assert_eq!(judge(8.5e6, [9, 0, 9]), Verdict::Missed);
    }

    #[test]
    fn a_limit_holds_for_the_worst_run() {
        let judge = |seconds: [f64; 3]| {
            let mut samples = Samples::default();
            seconds
                .iter()
                .for_each(|&it| samples.add(Koel, Sample::with(&[(Measure::Recovery, it)])));
            Target::limit(Measure::Recovery, 3.0).judge(&samples)
        };
        assert_eq!(
            (judge([1.0, 3.0, 2.0]), judge([1.0, 3.1, 2.0])),
            (Verdict::Met, Verdict::Missed)
        );
    }

    #[test]
    fn less_memory_is_better() {
        let target = Target::new(Measure::PeakMemory, 10.0, &[Flink]);
        let judge = |koel| target.judge(&Samples::of(&[(Koel, koel), (Flink, 1000.0)]));
        assert_eq!(judge(100.0), Verdict::Met);
        assert_eq!(judge(101.0), Verdict::Missed);
    }
}
