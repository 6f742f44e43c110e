//! Describes the cluster to its users.

use koel_protocol::{Outcome, RunnerState, RunnerView, Shape, State, TopologyView, WorkerView};

use super::topology::Phase;
use super::{Cluster, Topology};

impl Cluster {
    pub fn worker_views(&self) -> Vec<WorkerView> {
        let executors = self.executors();
        let views = self.workers.all.iter().map(|(name, worker)| {
            let registration = worker.enrolment.registration.clone();
            WorkerView {
                name: registration.name,
                state: match (self.workers.is_up(name), worker.enrolment.drained) {
                    (true, false) => "up".into(),
                    (true, true) => "drained".into(),
                    (false, _) => "down".into(),
                },
                broker_only: registration.broker_only,
                labels: registration.labels.into_iter().collect(),
                available: worker.heartbeat.available,
                zone: registration.zone,
                address: registration.address,
                architecture: registration.architecture,
                capacity: registration.capacity,
                load: worker.heartbeat.load,
                executors: executors.get(name).copied().unwrap_or(0),
            }
        });
        views.collect()
    }

    pub fn summaries(&self) -> Vec<TopologyView> {
        self.topologies.values().map(|topology| self.summary(topology)).collect()
    }

    /// A summary with runners and events.
    pub fn details(&self, topology: &Topology) -> TopologyView {
        let seating = &topology.seating;
        let names = seating.layout.shape.iter().flat_map(Shape::names);
        let executors = Vec::from_iter(names.zip(&seating.layout.homes));
        let runners = seating.reports(topology.id, &self.workers).enumerate().map(
            |(at, (worker, report))| {
                let own = executors.iter().filter(|(_, home)| home.as_ref() == Some(worker));
                RunnerView {
                    worker: worker.clone(),
                    pid: report.and_then(|report| report.pid),
                    memory: report.map_or(0, |report| report.memory),
                    coordinates: at == 0,
                    executors: own.map(|(name, _)| name.clone()).collect(),
                }
            },
        );
        let Topology { code, events, .. } = topology;
        TopologyView {
            runners: runners.collect(),
            events: events.iter().cloned().collect(),
            arguments: code.arguments.clone(),
            files: code.files.iter().map(|file| file.name.clone()).collect(),
            moves: seating.moves.history.iter().cloned().collect(),
            balance: self.balance_view(topology),
            ..self.summary(topology)
        }
    }

    fn summary(&self, topology: &Topology) -> TopologyView {
        let (Topology { id, code, seating, .. }, (state, reason)) =
            (topology, self.state(topology));
        TopologyView {
            name: topology.name.clone(),
            id: *id,
            state,
            reason,
            binary: code.binary.name.clone(),
            hash: code.binary.hash,
            arguments: Vec::new(),
            files: Vec::new(),
            secrets: code.secrets.keys().cloned().collect(),
            memory_limit: code.memory,
            has_run: topology.has_run,
            updating: topology.is_updating(),
            update_error: topology.update_error.clone(),
            epoch: seating.roster.as_ref().map_or(seating.epoch, |roster| roster.epoch),
            executors: seating.layout.homes.len(),
            workers: seating.seats.iter().map(|seat| seat.worker.clone()).collect(),
            figures: if state.has_ended() {
                topology.figures.clone()
            } else {
                seating.figures(*id, &self.workers)
            },
            runners: Vec::new(),
            events: Vec::new(),
            moving: seating.moves.is_busy(),
            move_error: seating.moves.error.clone(),
            moves: Vec::new(),
            balance: Default::default(),
        }
    }

    fn state(&self, topology: &Topology) -> (State, Option<String>) {
        let (workers, seating) = (&self.workers, &topology.seating);
        let (mut trouble, mut ready) = (None, !seating.layout.homes.contains(&None));
        for (worker, report) in
            seating.reports(topology.id, workers).filter(|(it, _)| !seating.is_guest(it))
        {
            let (is_ready, its_trouble) = match report.map(|report| &report.state) {
                _ if !workers.is_up(worker) => {
                    (false, Some(format!("waiting for worker `{worker}`")))
                }
                Some(RunnerState::Ready { progress, .. }) => (true, progress.trouble.clone()),
                Some(RunnerState::Starting(Some(why))) => {
                    (false, Some(format!("on worker `{worker}`, {why}")))
                }
                _ => (false, None),
            };
            (trouble, ready) = (trouble.or(its_trouble), ready && is_ready);
        }
        if seating.seats.is_empty() {
            trouble = Some(format!(
                "waiting for a worker that is up, not drained, and {}",
                topology.code.architecture
            ));
        }
        let mut chains =
            seating.layout.shape.iter().flat_map(|shape| &shape.chains).filter(|_| !ready);
        if let Some(chain) = chains.find(|it| {
            !it.labels.is_empty() && workers.usable(&topology.code, &it.labels).next().is_none()
        }) {
            let labels = Vec::from_iter(chain.labels.iter().map(String::as_str)).join(",");
            trouble = Some(format!(
                "waiting for a worker with `--label {labels}`, for `{}`",
                chain.components.join("+")
            ));
        }
        let running = ready && topology.progress(workers).is_some_and(|(it, _)| it.running);
        match &topology.phase {
            Phase::Ended(Outcome::Finished) => (State::Finished, None),
            Phase::Ended(Outcome::Stopped) => (State::Stopped, None),
            Phase::Ended(Outcome::Failed(why)) => (State::Failed, Some(why.clone())),
            Phase::Stopping(_) | Phase::Closing(_) => (State::Stopping, trouble),
            Phase::Active if running && topology.paused => (State::Paused, trouble),
            Phase::Active if running => (State::Running, trouble),
            Phase::Active if topology.has_run && seating.roster.is_some() => {
                (State::Recovering, trouble)
            }
            Phase::Active => (State::Starting, trouble),
        }
    }
}
